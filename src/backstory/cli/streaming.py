"""Print results that may be too large to hold in memory, a piece at a time."""

import json
from collections.abc import Iterable
from typing import Any

import click

from backstory.cli.shared import to_jsonable


def print_pieces(pieces: Iterable[str]) -> None:
    """Print the pieces of a text as they come, with nothing between or after them."""
    for piece in pieces:
        click.echo(piece, nl=False)


def print_json_with_list(record: dict[str, Any], key: str, items: Iterable[object]) -> None:
    """Print a record that is not empty as one line of JSON, with a list under one more key."""
    click.echo(f"{_open_last_key(record, key)}[", nl=False)
    for number, item in enumerate(items):
        click.echo(f", {_to_json(item)}" if number else _to_json(item), nl=False)
    click.echo("]}")


def print_json_with_text(record: dict[str, Any], key: str, pieces: Iterable[str]) -> None:
    """Print a record that is not empty as one line of JSON, with a text under one more key."""
    click.echo(f'{_open_last_key(record, key)}"', nl=False)
    print_pieces(_to_json(piece)[1:-1] for piece in pieces)
    click.echo('"}')


def _open_last_key(record: dict[str, Any], key: str) -> str:
    """Return a record's JSON up to where the value of one more key begins."""
    return f"{_to_json(record).removesuffix('}')}, {_to_json(key)}: "


def _to_json(value: object) -> str:
    """Format a value, which may hold records, as one line of JSON."""
    return json.dumps(to_jsonable(value), ensure_ascii=False)
