"""The rules of docs/architecture.md that import-linter cannot check.

The layers and the absence of cycles are its contracts, in pyproject.toml.
"""

import ast
import pkgutil
import re

import pytest

from support import ROOT

SOURCE = ROOT / "src/backstory"
SQL_PACKAGES = {"agents", "history", "lessons", "search", "store"}
SQL = re.compile(
    r"\b(SELECT\b.*\bFROM|SELECT \w+\(|(INSERT|REPLACE)( OR \w+)? INTO|UPDATE \S+ SET|DELETE FROM"
    r"|CREATE (\w+ )?(TABLE|INDEX)|PRAGMA \w+|WHERE \S+ (=|IN\b))",
    re.DOTALL,
)
INTERFACES = {"cli", "mcp", "web"}
OPEN_TO_INTERFACES = INTERFACES | {"hooks", "api", "render", "redaction", "core"}


def sources(keep_package):
    """Return the text of each source file in the packages that `keep_package` accepts."""
    paths = {path.relative_to(SOURCE): path for path in SOURCE.rglob("*.py")}
    return {
        name.as_posix(): path.read_text("utf-8")
        for name, path in paths.items()
        if keep_package(name.parts[0])
    }


def sql_lines(source):
    """Return the numbers of the lines that hold SQL or run it."""
    lines = []
    for node in ast.walk(ast.parse(source)):
        is_statement = isinstance(node, ast.Constant) and SQL.search(str(node.value))
        is_call = isinstance(node, ast.Attribute) and re.fullmatch(
            "execute(many|script)?", node.attr
        )
        if is_statement or is_call:
            lines.append(node.lineno)
    return lines


def feature_calls(source):
    """Return the functions and modules that a file imports from a feature, past the API.

    Types and constants may be imported from anywhere, and anything from a `model` or `ids`
    module, which only describe records.
    """
    imported = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            imported += [f"{node.module}.{alias.name}".split(".") for alias in node.names]
        elif isinstance(node, ast.Import):
            imported += [alias.name.split(".") for alias in node.names]
    return [
        ".".join(parts)
        for parts in imported
        if parts[0] == "backstory" and len(parts) > 1 and not parts[-1][0].isupper()
        if parts[1] not in OPEN_TO_INTERFACES and {"model", "ids"}.isdisjoint(parts)
    ]


def test_sql_stands_only_in_the_packages_that_own_a_database():
    others = sources(lambda package: package not in SQL_PACKAGES)

    assert "facts/index.py" in others
    assert {name: lines for name, text in others.items() if (lines := sql_lines(text))} == {}


@pytest.mark.parametrize(
    "line",
    [
        'query = "SELECT id FROM sessions"',
        'query = f"DELETE FROM {table}"',
        'query += " WHERE id = ?"',
        "db.executemany(query, rows)",
    ],
)
def test_sql_would_be_noticed(line):
    assert sql_lines(line) == [1]


def test_the_interfaces_reach_features_only_through_the_api():
    interfaces = sources(lambda package: package in INTERFACES)

    assert "cli/tasks.py" in interfaces
    assert {
        name: calls for name, text in interfaces.items() if (calls := feature_calls(text))
    } == {}


@pytest.mark.parametrize(
    ("line", "is_allowed"),
    [
        ("from backstory.tasks.lifecycle import complete", False),
        ("from backstory.tasks import lifecycle", False),
        ("import backstory.sync.sync", False),
        ("from backstory.sync.sync import SyncResult", True),
        ("from backstory.render.tasks import format_task", True),
    ],
)
def test_a_call_past_the_api_would_be_noticed(line, is_allowed):
    assert (feature_calls(line) == []) == is_allowed


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_code_that_a_page_for_contributors_names_is_there(page):
    text = (ROOT / page).read_text("utf-8")
    packages = "|".join(path.parent.name for path in SOURCE.glob("*/__init__.py"))
    names = re.findall(rf"`((?:{packages})\.(?!db`|lock`|json`)[\w.]+)`", text)
    files = re.findall(rf"`((?:{packages})/[\w/]+\.py)`", text)

    assert names
    for name in names:
        pkgutil.resolve_name(f"backstory.{name}")
    assert [name for name in files if not (SOURCE / name).exists()] == []
