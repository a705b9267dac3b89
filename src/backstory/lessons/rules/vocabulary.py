"""The words for an agent's work, which are few, and some for a product, which are endless."""


def parse_words(words: str) -> frozenset[str]:
    """Return the words of a list that has white space between them."""
    return frozenset(words.split())


WORK_VERBS = parse_words("""
    add amend answer ask branch bump change check commit create delete deploy document edit
    explain follow format import include indent install keep leave lint mention merge mock
    modify name pin prefer push put read rebase refactor regenerate release reply rerun respond
    run squash stage stick target tell test touch update use write
""")
# An agent does these to its work, and a product does them to its data.
ALL_PURPOSE_VERBS = parse_words("""
    add check create delete include keep leave put stage target tell update use
""")
WORK_NOUNS = parse_words("""
    annotation answer branch changelog changeset ci code codebase command comment commit
    convention dependency dep directory doc docstring documentation emoji file fixture folder
    formatter function helper hint import library linter lockfile migration mock module package
    pr readme refactor release reply repo repository response schema script style summary test
    type typecheck variable version
""")
# A project has one of each, so to choose one is to drop the others.
RIVALS = (
    "npm pnpm yarn bun",
    "pip uv poetry pipenv conda",
    "jest vitest mocha",
    "pytest unittest",
    "black ruff yapf",
    "prettier biome",
    "grep rg ripgrep",
    "docker podman",
    "tabs spaces",
    "single double",
    "absolute relative",
    "snake_case camelcase kebab-case pascalcase",
    "english german french spanish portuguese italian dutch russian chinese japanese korean",
)
TOOLS = parse_words("""
    bash cargo eslint gh git gradle java javascript makefile maven mypy node python rust sed sql
    sudo tsc typescript venv
""").union(" ".join(RIVALS).split()) - {"black", "single", "double"}
PRODUCT_WORDS = parse_words("""
    admin appear banner button card click customer dashboard dialog display dropdown fallback
    footer form header hidden hide icon menu modal notification page redirect render retry
    return screen show shown sidebar tooltip user visible visitor widget
""")


def reduce_word(word: str) -> set[str]:
    """Return a word in lower case, with what it may be without its ending."""
    if word.endswith("s"):
        return {word, word[:-1], word.removesuffix("es"), word.removesuffix("ies") + "y"}
    if word.endswith("ing"):
        stem = word[:-3]
        return {word, stem, stem + "e", stem[:-1]}
    return {word}
