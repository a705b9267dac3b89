"""What a person types into a fact's front matter without quotes is read whole."""

import pytest


def load(shop, front_matter):
    path = shop.fact_file("rule", f"---\n{front_matter}\n---\nThe body\n")
    return path, shop.facts.get("rule")


@pytest.mark.parametrize(
    "text",
    [
        "Post releases in #deploys",
        "See #12 and #13, or [the wiki] #docs",
        "#deploys is for releases",
        'Say "done" in #deploys',
        "Écris dans #déploiements",
        "!important is banned in our CSS",
        "&mut self is needed here",
    ],
)
@pytest.mark.parametrize("comment", ["", "  # Ask Ana #ops"])
def test_a_description_is_whole_before_and_after_edits(shop, text, comment):
    path, fact = load(shop, f"description: {text}{comment}\nkind: procedural")
    assert fact.description == text

    assert shop.facts.edit("rule", kind="semantic").description == text
    assert f"description: {text}{comment}\n" in path.read_text("utf-8")

    shop.facts.edit("rule", description="Post in #releases")
    assert f"description: 'Post in #releases'{comment}\n" in path.read_text("utf-8")


@pytest.mark.parametrize(
    ("front_matter", "field", "expected"),
    [
        ("Apply: Tell #ops first", "apply", "Tell #ops first"),
        ("description: Post releases\n  in #deploys", "description", "Post releases in #deploys"),
        ("  name: In #deploys\n  pinned: true #why", "name", "In #deploys"),
        ("tags: #ci, #release", "tags", ("#ci", "#release")),
        ("tags: [ci, #release] #why", "tags", ("ci", "#release")),
        (
            "triggers:\n- 'a' #why\n- post in #deploys\n- #ops",
            "triggers",
            ("a", "post in #deploys", "#ops"),
        ),
        # These are comments, and real YAML.
        ("pinned: true  # why", "pinned", True),
        ("pinned: true #why", "pinned", True),
        ("description: Use C#\nkind: procedural #how", "kind", "procedural"),
        ("description: 'Quoted' #why", "description", "Quoted"),
        ('description: "Quoted\n  twice" #why', "description", "Quoted twice"),
        ("description: > #why\n  Post in #deploys", "description", "Post in #deploys"),
        ("description: Kept\n  #old: text\n#name: gone", "description", "Kept"),
        ("triggers: #why\n  #- old\n  - ship it", "triggers", ("ship it",)),
        ("tags: [ci,\n  release] #why", "tags", ("ci", "release")),
        ("tags: &labels [ci]\ntopics: *labels", "topics", ("ci",)),
        ("description: !!str 12", "description", "12"),
    ],
)
def test_text_is_told_from_comments(shop, front_matter, field, expected):
    _, fact = load(shop, front_matter)

    assert getattr(fact, field) == expected
