"""Keeping facts true: `review`, `consolidate` and `detect-contradictions`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from backstory.cli.facts import fact_to_json, scope_option
from backstory.cli.shared import (
    GlobalOptions,
    cli_command,
    open_backstory,
    print_json,
    print_lines,
    print_result,
)
from backstory.core.errors import NoMatch
from backstory.core.text import pluralize
from backstory.render import style
from backstory.render.facts import (
    format_consolidation,
    format_fact_row,
    format_review_question,
    format_review_side,
)

if TYPE_CHECKING:
    from backstory.api.backstory import Backstory
    from backstory.facts.consolidate import ReviewQuestion
    from backstory.merge.conflicts import MergeConflict


_KEEP_BY_KEY = {"a": "a", "b": "b", "t": "both", "n": "neither"}
_STALE_HINT = "Supersede or archive one, or say that it holds: `backstory review --confirm REF`."
_SETTLE_HINT = "`backstory review ID --keep a|b|both|neither` settles one."


@cli_command("review")
@click.argument("id", required=False)
@click.option(
    "--keep", metavar="WHICH", help="a, b, both, neither, or the slug of the one that holds."
)
@click.option("--list", "only_list", is_flag=True, help="Do not ask, even at a terminal.")
@click.option("--confirm", metavar="REF", help="It still holds, though its files have changed.")
@scope_option
def review(
    options: GlobalOptions,
    id: str | None,
    keep: str | None,
    only_list: bool,
    confirm: str | None,
    scope: str | None,
) -> None:
    """Settle the facts that may contradict each other, and see those whose files have changed.

    Conflicts from `sync` are settled here too. At a terminal it asks about each doubt.

    \b
    backstory review 9c1d --keep b
    """
    memory = open_backstory(options)
    if (id is None) != (keep is None):
        raise click.UsageError("Give both an ID and --keep, or neither.")
    if confirm:
        memory.confirm(confirm)
    # An id or a scope takes precedence over --project.
    conflicts = memory.conflicts(project=None if id or scope else options.project)
    if id is not None and keep is not None:
        if id and any(conflict.id.startswith(id) for conflict in conflicts):
            settled = memory.settle_conflict(id, keep)
            text = f"Kept {keep}: {settled.a if keep == 'a' else settled.b}"
            print_result(options, {"kept": [], "settled": settled}, text)
        else:
            facts = memory.facts.settle(id, keep)
            text = "\n".join(style.with_heading("Kept", [*map(format_fact_row, facts)]))
            print_result(
                options, {"kept": [*map(fact_to_json, facts)]}, text or "Both are put away."
            )
        return
    questions = memory.facts.review(scope=scope)
    stale = memory.stale(scope=scope)
    if options.json:
        print_json({"queue": questions, "stale": stale, "conflicts": conflicts})
        return
    may_ask = not only_list and bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())
    if conflicts:
        _review_conflicts(memory, conflicts, may_ask=may_ask)
    if stale:
        lines = [f"  {item.text}  {style.dim(f'{item.ref} · {item.change}')}" for item in stale]
        print_lines([*style.truncated_section("Their files have changed", lines), _STALE_HINT])
    if questions and may_ask:
        _ask_questions(memory, questions)
        click.echo(f"{pluralize(len(memory.facts.review(scope=scope)), 'doubt')} left.")
    elif questions:
        lines = [format_review_question(question) for question in questions]
        print_lines([*style.truncated_section(pluralize(len(lines), "doubt"), lines), _SETTLE_HINT])
    elif not (stale or conflicts):
        click.echo("Nothing to review.")


@cli_command("consolidate")
@scope_option
@click.option(
    "--min-count", type=click.IntRange(1), metavar="N", help="Sessions that make a fact. Default 2."
)
@click.option("--dry-run", is_flag=True, help="Only say what would happen.")
def consolidate(options: GlobalOptions, **arguments: Any) -> None:
    """Promote evidence, fold duplicates, find contradictions, and age the digest.

    \b
    backstory consolidate --dry-run
    """
    result = open_backstory(options).consolidate(**arguments)
    print_result(options, result, format_consolidation(result))


@cli_command("detect-contradictions")
@scope_option
@click.option("--write", is_flag=True, help="Act on the verdicts.")
def detect_contradictions(options: GlobalOptions, scope: str | None, write: bool) -> None:
    """Let the configured model judge facts that may contradict each other.

    Where it is confident, the outdated one is superseded. The rest goes to `review`.

    \b
    backstory detect-contradictions --write
    """
    report = open_backstory(options).facts.detect_contradictions(scope=scope, write=write)
    if options.json:
        print_json(report)
        return
    by_outcome: dict[str, list[str]] = {"superseded": [], "review": [], "compatible": []}
    for verdict in report.verdicts:
        winner = {verdict.a.ref: "a holds. ", verdict.b.ref: "b holds. "}.get(verdict.current, "")
        reason = f"  {winner}{verdict.reason} ({verdict.confidence:.0%} sure)"
        sides = [format_review_side("a", verdict.a), format_review_side("b", verdict.b)]
        by_outcome[verdict.outcome].append("\n".join([reason, *sides]))
    heading = "Superseded" if write else "Would be superseded"
    lines = style.truncated_section(heading, by_outcome["superseded"])
    lines += style.truncated_section("For `backstory review`", by_outcome["review"])
    pairs = pluralize(len(report.verdicts), "pair")
    lines.append(f"{pairs} judged, {len(by_outcome['compatible']):,} found compatible.")
    if report.left:
        lines.append(f"{report.left:,} more wait for another run.")
    if not write:
        lines.append("Nothing was changed. --write acts on this.")
    print_lines(lines)


def _review_conflicts(memory: Backstory, conflicts: list[MergeConflict], *, may_ask: bool) -> None:
    """List the conflicts from `sync`, or if `may_ask`, let the user settle them one by one."""
    from backstory.render.transfer import format_conflict, format_conflicts

    if not may_ask:
        click.echo(format_conflicts(conflicts))
        return
    for conflict in conflicts:
        click.echo(format_conflict(conflict))
        key = _prompt_for_key("Keep [a] or [b]", ["a", "b"])
        if key == "q":
            break
        try:
            if key != "s":
                memory.settle_conflict(conflict.id, key)
        except NoMatch as error:
            click.echo(error)


def _ask_questions(memory: Backstory, questions: Sequence[ReviewQuestion]) -> None:
    """Ask which fact of each contradictory pair to keep, and act on each answer."""
    for question in questions:
        click.echo(format_review_question(question))
        key = _prompt_for_key("Keep [a], [b], bo[t]h or [n]either", list(_KEEP_BY_KEY))
        if key == "q":
            break
        try:
            if key != "s":
                memory.facts.settle(question.id, _KEEP_BY_KEY[key])
        except NoMatch:
            click.echo("An earlier answer has settled that one.")


def _prompt_for_key(question: str, keys: list[str]) -> str:
    """Prompt for one of `keys`, or `s` to skip, which is the default, or `q` to quit."""
    choices = click.Choice([*keys, "s", "q"], case_sensitive=False)
    return str(click.prompt(f"{question}; [s]kip, [q]uit", "s", type=choices, show_choices=False))
