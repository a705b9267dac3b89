"""What `fix`, `how`, `stats` and `resume` find, and what they leave out."""

NOISE = "error: Item 3 could not be saved"
REAL = "error: the till has no paper"


def test_fix_falls_back_to_an_error_that_was_pasted_in_a_prompt(shop):
    talk = shop.talk("old").user("I get this:\nTypeError: total is not a function at line 7")
    talk.edit(shop.folder / "cart.js", "total()", "total").answer("It is a getter now.")
    shop.talk("other").turn("Is total a function? Not a TypeError, I hope")
    shop.memory.index()

    (fix,) = shop.memory.answers.fix("TypeError: total is not a function")

    assert fix.source == "prompt" and (fix.explanation, fix.edits[0].path) == (
        "It is a getter now.",
        "cart.js",
    )
    assert "In a prompt: TypeError" in shop.run("fix", "TypeError: total is not a function")


def test_errors_that_passing_tests_print_are_left_out(shop):
    for name in ("one", "two"):
        talk = shop.talk(name).user("Test").command("pytest", f"{NOISE}\n{REAL}\n1 failed", 1)
        talk.edit(shop.folder / "till.py", "a", "b").command("pytest | tail -1", "4 passed")
        talk.command("pytest", f"{NOISE}\n4 passed").answer("Fine.")
    shop.memory.index()
    answers = shop.memory.answers

    assert [error.error for error in answers.stats().errors] == [REAL]
    assert answers.fix(NOISE) == [] and answers.fix(REAL)


def test_the_name_of_a_passing_test_is_no_error(shop):
    for name in ("one", "two"):
        output = "(pass) rejects a missing key\ncould not reach the till"
        shop.talk(name).user("Test").command("bun test", output, 1).answer("It fails.")
    shop.memory.index()

    assert [item.error for item in shop.memory.answers.stats().errors] == [
        "could not reach the till"
    ]


def test_how_finds_a_word_wherever_it_stands_but_not_the_shells_test(shop):
    talk = shop.talk("old").user("Go").command("test -f a.txt").command("pytest", "1 passed")
    talk.command("npm run typecheck").command("python scripts/seed.py").command(
        "git commit --amend"
    )
    talk.command("cat a.json | jq .name | head").answer("Done.")
    shop.memory.index()

    def how(words):
        return [usage.command for usage in shop.memory.answers.how(words)]

    assert how("test") == ["pytest"] and how("test -f") == ["test -f a.txt"]
    assert how("seed") == ["python scripts/seed.py"]
    assert how("amend") == ["git commit --amend"]
    assert how("jq") == ["cat a.json | jq .name"]


def test_resume_takes_the_projects_latest_session_by_default(shop):
    shop.talk("older", days=3).turn("First")
    shop.talk("newer", days=2).turn("Second")
    shop.home.claude("elsewhere", cwd=shop.home.repository("blog")).turn("Third")
    shop.run("index")

    assert shop.json("resume")["ref"] == shop.json("handoff")["ref"] == "claude-code:newer"
    assert shop.json("resume", "--project", "blog")["ref"] == "claude-code:elsewhere"
