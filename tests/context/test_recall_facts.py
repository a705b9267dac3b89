"""Which facts a prompt gets: those that it has a reason to need, and no others."""

import pytest

DEPLOYS = "Deploys need the VPN"
LOGS = "Never log customer names; keep the id instead"
COMMITS = "Commit subjects start with the ticket number and have no full stop"


def save(shop, *descriptions, others=0):
    """Save these facts, and so many others that have no word in common with any prompt."""
    for number, description in enumerate([*descriptions, *["Zebras graze"] * others]):
        shop.fact_file(f"n{number}", description)
    shop.memory.index()


def is_given(shop, fact, prompt):
    """Return whether a session that opens with this prompt gets the fact."""
    return fact in shop.prompt(prompt, session=f"s{hash(prompt):x}")


@pytest.mark.parametrize(
    ("fact", "prompt"),
    [
        (DEPLOYS, "deploy"),
        (DEPLOYS, "Can you deploy the new billing worker to staging?"),
        (DEPLOYS, "How do I deploy?"),
        (DEPLOYS, "The deploy hangs and then times out"),
        (
            "Always connect to the VPN before deploying to production",
            "Deploy the app to production",
        ),
        ("Always connect to the VPN before you deploy anything to a cluster", "deploy the app"),
        ("Never push to main", "commit and push"),
        (
            "Run the tests with make check, which also starts the database",
            "How do I run the tests?",
        ),
        ("Use pnpm, never npm", "npm install left-pad"),
        ("I live in Lyon", "Where do I live?"),
        ("I prefer metric units", "Which units do I prefer?"),
        ("Staging listens on port 6543", "what port is staging on"),
        (COMMITS, "commit this"),
        ("Die Datenbank läuft auf Port 5433", "Auf welchem Port läuft die Datenbank?"),
        ("El despliegue necesita la VPN", "Haz el despliegue de la aplicación"),
        ("Les factures sont arrondies au centime", "Comment sont arrondies les factures ?"),
        ("Для релиза нужен VPN", "Сделай релиз"),
        ("Тестовая база слушает порт 6543", "Какой порт у тестовой базы?"),
        ("部署前必须连接VPN", "帮我部署到生产环境"),
        ("测试数据库的端口是6543", "测试数据库用哪个端口？"),
        ("デプロイにはVPNが必要です", "デプロイしてください"),
        ("배포 전에 VPN 연결 필요", "배포 해주세요"),
    ],
)
def test_a_lone_fact_reaches_the_plain_prompt_for_it(shop, fact, prompt):
    save(shop, fact)

    assert is_given(shop, fact, prompt)


@pytest.mark.parametrize(
    ("fact", "prompt"),
    [
        (LOGS, "delete the folder instead, we don't need to keep it"),
        ("Dropping a column takes two releases", "remove the gifs, I'd rather drag in two files"),
        ("Build test data with factories", "Build a parser for the council's electricity bills"),
        ("Django is pinned to 4.2", "Where does the name Django come from?"),
        (DEPLOYS, "Why is this slow?\n```\ndeploy(vpn)\n```"),
        (DEPLOYS, "Summarize https://example.com/deploy/vpn"),
        ("Die Datenbank läuft auf dem alten Server", "Die Farbe auf dem Knopf ist zu hell"),
        ("部署前必须连接VPN", "帮我写一个排序函数"),
    ],
)
def test_words_in_common_are_no_reason(shop, fact, prompt):
    save(shop, fact)

    assert shop.prompt(prompt) == ""


@pytest.mark.parametrize(
    ("fact", "prompt"),
    [
        (DEPLOYS, "Deploy the billing worker"),
        ("Stripe can deliver a webhook twice", "handle disputed charges from Stripe"),
        ("The default branch is called trunk", "What is the default branch?"),
        ("Photos are resized by imgproxy, so make no thumbnails", "serve thumbnails of the photos"),
        (
            "Install pango if you see: cannot load library gobject",
            "It died:\n```\n  File 'x.py', line 3\nOSError: cannot load library 'gobject'\n```",
        ),
    ],
)
def test_each_strong_reason_holds_among_many_facts(shop, fact, prompt):
    save(shop, fact, others=25)

    assert is_given(shop, fact, prompt)


def test_a_passing_mention_is_no_reason_among_many_facts(shop):
    fact = "Batch jobs run on spot nodes"
    prompt = "I thought that we would retry with a smaller batch"
    save(shop, fact, others=25)

    assert shop.prompt(prompt) == ""
    assert is_given(shop, fact, "the batch job was killed halfway")


def test_a_long_prompt_needs_the_facts_words_in_one_passage(shop):
    fact = "Irrigation valves must close after twenty minutes"
    filler = " ".join(f"Tidy up chapter{number} too." for number in range(20))
    save(shop, fact)

    assert not is_given(shop, fact, f"Spell irrigation right. {filler} Draw the valves.")
    assert is_given(shop, fact, f"{filler} Then keep the irrigation valves open all night.")


def test_one_word_of_a_fuller_match_brings_no_second_fact(shop):
    numbers, files = "Invoice numbers must be gapless", "Invoice files are rendered by WeasyPrint"
    save(shop, numbers, files)

    text = shop.prompt("Simplify the invoice numbers")

    assert numbers in text and files not in text


@pytest.mark.parametrize(
    ("trigger", "present", "absent"),
    [
        ("too many parts", "DB::Exception: Too many parts (300)", "do that as part of this PR"),
        ("how far", "How far is it?", "it is fine so far"),
        ("error handling", "review the error-handling", "no error, but how did it handle that?"),
        ("deploy to prod", "deploying this to prod", "the blog post on how we deploy is too long"),
        ("run the tests", "run tests", "the tests run"),
        ("failed, retrying", "```\nfailed, retrying in 3s\n```", "retrying failed"),
        ("发布", "今天发布吗", "发现一块布"),
    ],
)
def test_a_trigger_counts_where_the_prompt_has_it_as_a_phrase(shop, trigger, present, absent):
    shop.facts.remember("Zebras graze", triggers=[trigger])

    assert is_given(shop, "Zebras graze", present)
    assert not is_given(shop, "Zebras graze", absent)
