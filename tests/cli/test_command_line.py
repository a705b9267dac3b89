"""Help, examples, slips, completion, and how the process ends."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.shell_completion import ShellComplete

from backstory.cli.help import COMMANDS, EXAMPLES, description_and_examples, full_command_name
from backstory.cli.root import backstory, run
from backstory.cli.shared import GlobalOptions
from backstory.importers.registry import BACKUP_TOOL, IMPORTERS

import commands
from support import BIN, ROOT, linux_only, posix_only
from support.mcp_client import Pipe

LISTED = {
    full_command_name(context): context
    for context in commands.contexts()
    if commands.is_listed(context)
}
MANUAL = (ROOT / "docs/command-line.md").read_text("utf-8")


def python(home, code, *arguments, **options):
    """Run `code`, and then `backstory` with these arguments, in one new interpreter."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    program = [sys.executable, "-c", f"{code}\nfrom backstory.cli.main import main\nmain()"]
    return subprocess.run([*program, *arguments], env=home.env, text=True, timeout=120, **options)


def commands_in(help):
    return re.findall(r"(?m)^  ([a-z][a-z-]*)(?:  |$)", help)


def test_help_shows_the_everyday_commands_and_names_the_full_list(home):
    text = home.run("--help").stdout

    assert " ".join(commands_in(text)) == (
        "setup doctor search show digest lessons status board add next done remember cap"
    )
    assert text == home.run("help").stdout == home.run(code=2).stderr
    line, count = re.search(r"`backstory (.*)` lists all (\d+) commands", text).groups()
    every = commands_in(home.run(*line.split()).stdout)
    assert every == [name for name in LISTED if " " not in name] and len(every) == int(count)


def test_help_with_a_command_prints_what_its_help_option_does(capsys):
    for name in [*LISTED, "search for this"]:
        words = name.replace("TYPE", "note").split()
        assert run([*words, "--help"]) == 0
        expected = capsys.readouterr().out

        assert run(["help", *words]) == 0 and capsys.readouterr().out == expected, name


def test_every_command_is_completed_and_suggested(capsys):
    completer = ShellComplete(backstory, {}, "backstory", "_BACKSTORY_COMPLETE")
    for name in (name for name in LISTED if name != "cap TYPE"):
        *groups, word = name.split()
        for before in (groups, ["help", *groups]):
            assert word in [item.value for item in completer.get_completions(before, word[:2])]
        if not groups:
            assert run([word.upper()]) == 2 and f"`backstory {word}`" in capsys.readouterr().err


@pytest.mark.parametrize("line", ["--help", "help --all"])
def test_listing_the_commands_imports_none(home, line):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"

    done = python(home, report, *line.split())

    loaded = set(done.stderr.split())
    assert "backstory.cli.root" in loaded and "backstory.api" not in loaded
    modules = {entry.location.split(".")[0] for entry in COMMANDS.values()}
    assert {module for module in modules if f"backstory.cli.{module}" in loaded} == {"root"}


def parse_command_name(words):
    """Return the name of the command that these words would run. Wrong usage raises."""
    context = backstory.make_context("backstory", words, obj=GlobalOptions())
    while isinstance(group := context.command, click.Group):
        rest = [*context._protected_args, *context.args]
        if group.invoke_without_command and not rest:
            break
        name, command, rest = group.resolve_command(context, rest)
        context = command.make_context(name, rest, context)
    return full_command_name(context)


def test_every_command_ends_its_help_with_examples_that_parse(capsys):
    assert set(EXAMPLES) <= set(LISTED)
    for name, context in LISTED.items():
        examples = description_and_examples(name, context.command.help)[1]
        assert run([*name.replace("TYPE", "note").split(), "--help"]) == 0
        shown = capsys.readouterr().out.partition("\nExamples:\n")[2]

        assert examples and [line.strip() for line in shown.splitlines()] == examples, name
        for example in examples:
            words = shlex.split(example.rpartition("| ")[2].partition(" > ")[0])
            assert words[0] == "backstory"
            reached = parse_command_name(words[1:])
            # `task add` is `add`, and a group's examples are of its commands.
            assert reached.startswith(name) or LISTED[reached].command is context.command, example


def test_every_option_has_help():
    options = [
        (name, option)
        for name, context in LISTED.items()
        for option in context.command.params
        if isinstance(option, click.Option) and not option.hidden
    ]

    assert options and [(name, option.opts) for name, option in options if not option.help] == []


def test_the_help_of_import_names_every_tool():
    epilog = LISTED["import"].command.epilog

    assert epilog.startswith(f"TOOL is one of {', '.join(IMPORTERS)}; or {BACKUP_TOOL},")


def test_the_command_reference_is_current():
    assert commands.TARGET.read_text("utf-8") == commands.page(), "Run scripts/commands.py"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("serch login", "search"),
        ("stauts", "status"),
        ("Next", "next"),
        ("shwo x", "show"),
        ("consol", "consolidate"),
        ("release k3f9", "task release"),
        ("init", "setup"),
        ("hlep", "help"),
        ("commands", "help --all"),
        ("help serch", "search"),
        ("help task relase", "task release"),
        ("task relase", "task release"),
        ("fact lst", "fact list"),
        ("config gte debug", "config get"),
        ("task list", "board"),
        ("fact add x", "remember"),
    ],
)
def test_a_mistyped_command_is_answered_with_the_right_one(typed, meant, capsys):
    assert run(typed.split()) == 2

    assert capsys.readouterr().err.endswith(f"Did you mean `backstory {meant}`?\n")


@pytest.mark.parametrize("typed", ["xyzzy", "", "extensoin"])
def test_nothing_far_fetched_or_hidden_is_suggested(typed, capsys):
    assert run([typed]) == 2

    assert capsys.readouterr().err.endswith(f"No such command {typed!r}.\n")


def test_dash_h_is_help_except_where_it_can_be_searched_for(home, capsys):
    home.claude("df").user("Free space?").command("df -h").answer("Use df -h.")
    home.memory.index()

    assert run(["task", "edit", "-h"]) == 0 and "Examples:" in capsys.readouterr().out
    assert [hit["id"] for hit in home.json("search", "df", "-h", "--kind", "session")["hits"]] == [
        "df"
    ]


# Each asks the shell for what it would offer. zsh does that only inside its line editor, so there
# the functions that take the offers print them.
_ASK = {
    "bash": """{line}
        compopt() {{ [ "$2" = default ] && ls; }}
        ask() {{
            COMP_WORDS=(backstory "$@") COMP_CWORD=$# COMPREPLY=()
            $(complete -p backstory | grep -o '_backstory[a-z_]*') backstory
            printf '%s\\n' "${{COMPREPLY[@]}}"
        }}""",
    "zsh": """autoload -U compinit; compinit -u -D
        {line}
        _describe() {{ print -l -- ${{${{(P)3}}%%:*}} }}
        compadd() {{ print -l -- ${{(P)@[-1]}} }}
        _path_files() {{ ls }}
        ask() {{ words=(backstory $@); CURRENT=$#words; $_comps[backstory] }}""",
    "fish": """{line}
        function ask; complete -C "backstory $argv" | cut -f1; end""",
}


@posix_only
@pytest.mark.parametrize("shell", _ASK)
@pytest.mark.slow
def test_the_documented_line_makes_a_shell_complete(home, shell):
    if not (program := shutil.which(shell)):
        pytest.skip(f"{shell} is not installed")
    line = re.search(rf"(?m)^\| {shell}\b.*`([^`]+)` \|$", MANUAL)[1].replace("\\|", "|")
    (folder := home.path / "shop").mkdir()
    (folder / "PLAN.md").touch()
    asked = ["rem", "task rel", "search --kind dig", "add --prio", "ingest PL"]
    script = "\n".join([_ASK[shell].format(line=line), *(f"ask {words}" for words in asked)])
    env = home.env | {"PATH": f"{BIN}{os.pathsep}{home.env['PATH']}", "LANG": "C.UTF-8"}

    done = subprocess.run(
        [program, "-c", script], env=env, cwd=folder, capture_output=True, text=True
    )

    assert done.stdout.split() == ["remember", "release", "digest", "--priority", "PLAN.md"], (
        done.stderr
    )
    assert not home.data.exists()


_INTERRUPT = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, of: (event, *of[:1]) == ("import", {!r}) and signal.raise_signal(2))
"""


@posix_only
@pytest.mark.parametrize("importing", ["click", "backstory.api.status"])
def test_ctrl_c_ends_it_quietly_and_by_the_signal(home, importing):
    done = python(home, _INTERRUPT.format(importing), "status")

    assert (done.returncode, done.stdout, done.stderr.strip()) == (-signal.SIGINT, "", "")


@posix_only
def test_a_reader_that_has_gone_is_not_complained_of(home):
    reading, writing = os.pipe()
    os.close(reading)

    done = python(home, "", "config", stdout=writing)

    os.close(writing)
    assert (done.returncode, done.stderr) == (1, "")


@linux_only
def test_output_that_cannot_be_written_is_one_line(home):
    with Path("/dev/full").open("w") as full:
        done = python(home, "", "config", stdout=full)

    cause = "The disk is full (No space left on device). Free some space, and run this again."
    assert (done.returncode, done.stderr) == (1, f"backstory: {cause}\n")


@posix_only
def test_closed_streams_read_as_empty_and_take_anything(home):
    home.claude().turn("The login failed")
    home.memory.index()
    closed = ["sh", "-c", 'exec "$0" "$@" <&- >&-']

    assert home.run("search", "login", prefix=closed).stderr == ""
    assert home.fails("cap", "note", "-", prefix=closed).startswith("backstory: ")


@posix_only
def test_a_user_with_no_home_is_told_so(home):
    del home.env["HOME"]
    no_account = "import pwd; pwd.getpwuid = lambda uid: {}[uid]"

    done = python(home, no_account, "config")

    assert (done.returncode, done.stderr) == (
        1,
        "backstory: There is no home folder to keep anything in. Set HOME.\n",
    )


def test_a_name_that_is_not_utf8_finds_nothing(home):
    home.claude().turn("The login failed")
    home.memory.index()
    answers, name = home.memory.answers, "/code/caf\udce9"

    assert answers.blame(name).sessions == answers.replacements(name) == []
    assert answers.how(name, all_projects=True) == answers.fix(name) == []


@pytest.fixture
def stale(shop):
    """Return the ref of a fact whose file has changed."""
    shop.commit("limits.py")
    fact = shop.facts.remember("Retries are set in limits.py", scope="project").fact
    shop.commit("limits.py", "changed")
    return fact.ref


def test_both_ways_to_show_a_fact_say_that_its_file_has_changed(shop, stale):
    shown = shop.json("fact", "show", stale)

    assert "limits.py has changed" in shown["stale"] and shown == shop.json("show", stale)


def test_wrong_usage_of_review_confirms_nothing(shop, stale):
    shop.run("review", "--confirm", stale, "--keep", "a", code=2)

    assert [item.ref for item in shop.memory.stale()] == [stale]


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["add", "--dry-run is broken"], "Put `--` before"),
        (["done", "Fix", "it"], "Put quotes"),
        (["install", "claude", "--project"], "use `--scope project`"),
        (["remember", "Deploys need the VPN", "--project"], "use `--scope project`"),
    ],
)
def test_text_that_is_taken_for_something_else_gets_advice(words, advice, capsys):
    assert run(words) == 2 and advice in capsys.readouterr().err


@posix_only
@pytest.mark.slow
def test_ctrl_c_ends_the_mcp_server(home):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([BIN / "backstory", "mcp"], env=home.env, **pipes) as process:
        Pipe(process, None)
        process.send_signal(signal.SIGINT)

        assert process.wait(30) == -signal.SIGINT


def test_the_hook_explains_itself_to_a_person_and_a_wrong_name_is_no_fault(home):
    asked = subprocess.run([BIN / "backstory-hook", "--help"], env=home.env, capture_output=True)

    assert asked.stderr.startswith(b"Usage: backstory-hook AGENT")
    assert home.hook(b"", None) == home.hook(b"{}", "clod") == b""

    (finding,) = [item for item in home.memory.doctor().findings if item.area == "hooks"]
    assert finding.level == "warning" and "hook clod: Unknown agent" in finding.message


def test_an_answer_from_before_the_first_index_says_so(home):
    home.claude().turn("The cart is empty")
    home.memory.facts.remember("The cart is red")
    lines = ("stats", "lessons")  # Search and the answers read what is new by themselves.

    assert all("backstory index" in home.run(*line.split()).stderr for line in lines)
    home.memory.index()
    assert not any(home.run(*line.split()).stderr for line in lines)


def test_history_and_work_know_each_others_projects(shop):
    shop.home.claude(cwd="/code/ledger").turn("The cart is empty")
    shop.home.claude(cwd="/code/client-a").turn("Hello")
    shop.memory.index()
    shop.home.configure('exclude.projects = ["client-*"]')

    assert shop.home.json("search", "cart", "--project", ".", cwd=shop.folder) == {"hits": []}
    shop.tasks.add("Export")
    assert shop.home.json("sessions", "--project", "shop")["sessions"] == []
    assert "no session of shop" in shop.home.fails("forget", "--project", "shop")
    for verb in ("sessions", "digest", "board"):
        assert shop.home.fails(verb, "--project", "shpo").endswith("are ledger, shop.")


def test_forgetting_a_mistyped_fact_offers_the_right_one(home):
    home.memory.facts.remember("My name is Dana", slug="name_dana")

    assert "Did you mean name_dana?" in home.fails("forget", "name_dan")


@pytest.mark.parametrize("verb", ["remember", "observe"])
def test_an_object_after_json_is_the_fact_as_in_aigg_memory(home, verb):
    given = '{"slug": "tall", "description": "The user is tall"}'

    for session in ("a", "b"):
        home.run(verb, "--json", given, "--session", session)
    home.memory.consolidate()

    assert home.memory.facts.get("tall").description == "The user is tall"
