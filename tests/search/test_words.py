"""What counts as the same word, in the history and in the memory, and near spellings."""

import shutil
from pathlib import Path

import pytest

from support.mcp_client import served
from support.web_server import serving


def marked(hit):
    return [hit.snippet[start:end] for start, end in hit.highlights]


@pytest.mark.parametrize(
    ("text", "query", "highlight", "lookalike"),
    [
        ("Port it to C++ soon", "c++", "C++", "Port it to C or C# soon"),
        ("Port it to C++17 soon", "C++", "C++", "Call abc++ in main.c"),
        ("使用C++开发", "C++", "C++", "使用C开发"),
        ("Port it to C#.", "C#", "C#", "See main.c#L4 and C++"),
        ("Port it to F# soon", '"F#"', "F#", "Use rm -f and C#"),
        ("Port it to C soon", "c", "C", "Port it to C++ or C#"),
        ("It runs on .NET 8", ".net", ".NET", "The net of example.net"),
        ("It runs on ASP.NET", ".NET", ".NET", "Import System.Net"),
        ("שָׁלוֹם עוֹלָם", "שלום", "שָׁלוֹם", "בוקר טוב"),
        ("שלום עולם", "שָׁלוֹם", "שלום", "בוקר טוב"),
        ("שָׁלוֹם עוֹלָם", '"שלום עולם"', "שָׁלוֹם עוֹלָם", "עולם שלום"),
        ("أصلح قاعدة البيانات", '"اصلح قَاعِدَة"', "أصلح قاعدة", "قاعدة أصلح"),
        ("أَصْلِحِ الخـــادم", "الخادم", "الخـــادم", "صباح الخير"),
        ("यह किताब पढ़ो", "किताब", "किताब", "यह कातिब है"),
        ("नया प्रश्न पूछो।", "प्रश्न", "प्रश्न", "नया प्रयोग और जश्न"),
        ("यह ज़रूरी है", "जरूरी", "ज़रूरी", "यह ज़मीन है"),
        ("பல் வலி", "பல்", "பல்", "பல கோப்புகள்"),
        ("പ്രവർത്തിച്ചുകൊണ്ടിരിക്കുന്നു", *["പ്രവർത്തിച്ചുകൊണ്ടിരിക്കുന്നു"] * 2, "പ്രശ്നം"),
    ],
)
@pytest.mark.slow
def test_a_word_is_found_whole_and_not_by_its_lookalike(shop, text, query, highlight, lookalike):
    session = shop.home.claude().turn(text)
    shop.home.claude().turn(lookalike)
    task = shop.tasks.add(text)
    shop.tasks.add(lookalike)

    hits = shop.memory.search(query)

    assert {hit.id for hit in hits} == {session.id, task.id}
    assert [marked(hit) for hit in hits] == [[highlight]] * 2


def test_arabic_with_vowel_marks_is_found_without_them(home):
    folder = home.path / ".claude/projects/shop"
    folder.mkdir(parents=True)
    case = Path(__file__).with_name("cases") / "vowel-marks.jsonl"
    shutil.copy(case, folder / "2342aa20-6cb6-43c8-9764-61bcac17bdcc.jsonl")
    home.run("index")

    (hit,) = home.json("search", "الدفع")["hits"]

    assert hit["id"] == "2342aa20-6cb6-43c8-9764-61bcac17bdcc"


@pytest.mark.parametrize(
    ("typed", "spelling"),
    [
        ("remediaton", "remediation"),
        ("Remedaition", "remediation"),
        ("remeddiation", "remediation"),
        ("remadiation", "remediation"),
        ("сревер", "сервер"),
    ],
)
def test_a_word_with_no_hits_is_tried_with_a_near_spelling(home, typed, spelling):
    session = home.claude().turn("Plan the remediation, сервер")
    home.claude().turn("Plan the party")

    first, _ = home.memory.search(f"plan {typed}")

    assert (first.id, first.spellings) == (session.id, {typed: spelling})
    assert spelling in marked(first)


@pytest.mark.slow
def test_every_interface_names_the_spelling(shop):
    shop.home.claude().turn("Plan the remediation")

    assert 'Nothing has "remediaton", so "remediation"' in shop.run("search", "remediaton")
    assert shop.json("search", "remediaton")["hits"][0]["spellings"] == {
        "remediaton": "remediation"
    }
    with serving(shop) as ui:
        assert "so “remediation” was searched for" in ui.get("/", q="remediaton").text
    with served(shop) as call:
        assert 'so "remediation" was searched for' in call("search", query="remediaton")
    shop.home.wait_for_jobs()


def test_a_word_with_hits_or_in_quotes_is_kept(shop):
    shop.home.claude().turn("Paint the house, or mend the bridge")
    task = shop.tasks.add("Feed the horse")

    assert [(hit.id, hit.spellings) for hit in shop.memory.search("horse")] == [(task.id, {})]
    assert shop.memory.search("mend horse", limit=1)[0].spellings == {}
    assert shop.memory.search('"brigde"') == []
    assert shop.memory.search("hrose")[0].id == task.id


@pytest.mark.parametrize("hide", ["project", "path", "forget"])
@pytest.mark.slow
def test_no_spelling_comes_from_hidden_text(home, hide):
    home.claude().turn("Plan the party")
    secret = home.claude(cwd="/code/vault").user("Go").edit("/code/vault/keys/a", "", "zanzibar")
    assert home.memory.search("party zanzibra")[0].spellings == {"zanzibra": "zanzibar"}

    if hide == "forget":
        home.memory.forget(secret.id)
    elif hide == "project":
        home.configure('[exclude]\nprojects = ["vault"]')
    else:
        home.configure('[exclude]\npaths = ["/code/vault/keys"]')

    assert [hit.spellings for hit in home.memory.search("party zanzibra")] == [{}]


def test_a_guest_gets_no_spelling_from_the_owners_text(shop):
    shop.home.claude().turn("Fly to Zanzibar")
    shop.tasks.add("Fly to Zanzibar")
    shop.memory.index()
    guest = shop.session("visit", principal="sam")
    guest.facts.remember("Sam likes to fly kites")

    assert [hit.spellings for hit in guest.search("kites zanzibra")] == [{}]
    assert guest.search("ktites")[0].spellings == {"ktites": "kites"}
