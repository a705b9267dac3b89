"""`config`, the switch, and what a repository may set."""

import pytest

from support import PROBLEM, QUESTION, made_up_token, snapshot


@pytest.mark.parametrize(
    ("key", "given", "value"),
    [
        ("timezone", "Asia/Tokyo", "Asia/Tokyo"),
        ("brief.characters", "2000", 2000),
        ("recall.threshold", "1.5", 1.5),
        ("features.recovery", "no", False),
        ("exclude.projects", "a, b", ["a", "b"]),
        ("exclude.paths", '["a,b"]', ["a,b"]),
        ("summarizer.command", "llm -s 'Be brief'", ["llm", "-s", "Be brief"]),
        ("summarizer.model", 'x"\n[y]', 'x"\n[y]'),
    ],
)
@pytest.mark.slow
def test_a_value_is_set_read_and_unset(home, key, given, value):
    home.run("config", "set", key, given)

    assert home.json("config", "get", key)["value"] == value
    assert f"{key} = " in next(
        one for one in home.run("config").stdout.splitlines() if "by you" in one
    )
    home.run("config", "unset", key)
    assert home.json("config", "get", key)["source"] == "default"


@pytest.mark.parametrize(
    ("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
)
def test_setting_keeps_the_rest_of_the_file(home, newline, encoding):
    text = "# Mine\nrecall.scope = 'all'\n\n[work]  # Here\nstalled_days = 3  # Days\n"
    home.configure(text.replace("\n", newline).encode(encoding))

    home.run("config", "set", "work.stalled_days", "5")

    assert home.memory.config.path.read_bytes() == text.replace("3", "5").replace(
        "\n", newline
    ).encode(encoding)
    for key, value in (("debug", "true"), ("recall.threshold", "2")):
        home.run("config", "set", key, value)
        assert home.run("config", "get", key).stdout == f"{value}\n"


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("timzone", "UTC", "Did you mean timezone"),
        ("timezone", "Mars/Olympus", "config.toml: timezone must be"),
        ("timezone", "../x", "must be"),
        ("brief.characters", "10000", "500 to 9500"),
        ("cooldowns.save_seconds", "-1", "from 0"),
        ("data_dir", "~/{name}", "must be a path"),
        ("debug", "perhaps", "true or false"),
        ("summarizer.command", f"llm --key {made_up_token()}", "secret"),
    ],
)
def test_a_wrong_key_or_value_is_named_and_not_saved(home, key, value, cause):
    assert cause in home.fails("config", "set", key, value)
    assert not home.memory.config.path.exists()


def test_a_fault_in_the_file_can_be_mended_by_command(home):
    home.configure('time_format = "13h"\n[recall]\ntreshold = 2')

    assert home.run("config").stderr.count("config.toml") == 2
    home.run("config", "set", "time_format", "12h")
    home.run("config", "unset", "recall.treshold")

    home.run("index")


@pytest.mark.slow
def test_off_silences_every_hook_until_on(shop):
    shop.talk("a", days=1).turn(PROBLEM, "The invoice export used the locale's encoding for names.")
    shop.memory.facts.remember("Quokkas guard the till", pinned=True)  # A subagent gets no chat.
    shop.memory.index()
    events = ("SessionStart", "SubagentStart", "UserPromptSubmit", "Stop", "SessionEnd")

    def said():
        return [bool(shop.home.event(one, cwd=shop.folder, prompt=QUESTION)) for one in events]

    shop.run("off")
    shop.talk("b", hours=1).turn("Paint the zebra")
    before = snapshot(shop.digest)
    assert not any(said()) and snapshot(shop.digest) == before and shop.home.ids("zebra") == []
    assert "is off" in shop.run("status") and "backstory on" in shop.run("doctor")

    shop.run("on")
    assert said() == [True, True, True, False, False]


def test_a_repository_can_only_ask_for_less(shop):
    shop.home.configure("features.recovery = false")
    shop.talk("a", days=1).turn(PROBLEM)
    shop.projects.create(in_repository=True)
    (shop.folder / ".backstory/config.toml").write_text(
        'time_format = "12h"\ndata_dir = "../outside"\nbrief.characters = 9000\n'
        "cooldowns.save_seconds = 600\nthresholds.min_human_messages = 1\nfeatures.recovery = true\n"
        '[summarizer]\nengine = "codex"\nmodel = "big"\nurl = "http://127.0.0.1:1"\ndaily_calls = 999\n'
        'command = ["false"]'
    )

    shop.run("save", "--force")

    taken = [one["key"] for one in shop.json("config")["settings"] if one["source"] == "repository"]
    assert taken == ["time_format", "cooldowns.save_seconds"]
    assert "9:00 AM" in shop.layer("today-2025-03-09.md") and shop.memory.costs() == []
    assert "9 of its settings are ignored" in shop.run("doctor")


@pytest.mark.parametrize(
    "folder", ["~/out", "/tmp/out", "a/../../out", ".git/x", ".", "link/x", ".backstory", "C:\\out"]
)
@pytest.mark.slow
def test_a_repository_cannot_point_the_digest_outside(shop, folder):
    shop.talk("a", days=1).turn(PROBLEM)
    shop.projects.create(in_repository=True)
    (shop.folder / "link").symlink_to(shop.home.path)
    (shop.folder / ".backstory/config.toml").write_text(f"data_dir = '{folder}'")

    shop.memory.index()

    assert PROBLEM in shop.layer("today-2025-03-09.md")


def test_a_repositorys_settings_count_only_with_trust(shop):
    shop.talk("a", days=1).turn(PROBLEM)
    (shop.folder / ".backstory").mkdir()
    (shop.folder / ".backstory/config.toml").write_text('data_dir = ".backstory/digest"')
    shop.memory.index()
    assert shop.layers()

    shop.run("trust")
    shop.memory.index()

    assert not shop.layers() and (shop.folder / ".backstory/digest/.gitignore").exists()
    (shop.folder / ".backstory/config.toml").write_text('time_format = "13h"')
    assert (
        ".backstory/config.toml: time_format must be"
        in shop.home.run("doctor", code=1, cwd=shop.folder).stdout
    )
