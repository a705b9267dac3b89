"""`consolidate`, `review` and `detect-contradictions`."""

import sys
from typing import Any

import click

from backstory.base.errors import NoMatch
from backstory.base.text import pluralize
from backstory.cli.fact_style import fact_to_json, scope_option
from backstory.cli.shared import GlobalOptions, cli_command, open_backstory, print_json
from backstory.render import style
from backstory.render.consolidating import (
    format_consolidation,
    format_review_question,
    format_review_side,
)
from backstory.render.facts import format_fact_row

_ANSWERS = {"a": "a", "b": "b", "t": "both", "n": "neither"}
_HOW_STALE = "Supersede or archive one, or say that it holds: `backstory review --confirm REF`."
_HOW = "`backstory review ID --keep a|b|both|neither` settles one."


@cli_command("consolidate")
@scope_option
@click.option(
    "--min-count", type=click.IntRange(1), metavar="N", help="Sessions that make a fact. Default 2."
)
@click.option("--dry-run", is_flag=True, help="Only say what would happen.")
def consolidate(shared: GlobalOptions, **given: Any) -> None:
    """Promote evidence, fold duplicates, find contradictions, and age the digest.

    \b
    backstory consolidate --dry-run
    """
    done = open_backstory(shared).consolidate(**given)
    if shared.json:
        print_json(done)
    else:
        click.echo(format_consolidation(done))


@cli_command("review")
@click.argument("id", required=False)
@click.option(
    "--keep", metavar="WHICH", help="a, b, both, neither, or the slug of the one that holds."
)
@click.option("--list", "only_list", is_flag=True, help="Do not ask, even at a terminal.")
@click.option("--confirm", metavar="REF", help="It still holds, though its files have changed.")
@scope_option
def review(
    shared: GlobalOptions,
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
    facts = (memory := open_backstory(shared)).facts
    if (id is None) != (keep is None):
        raise click.UsageError("Give both an ID and --keep, or neither.")
    if confirm:
        memory.confirm(confirm)
    conflicts = memory.conflicts()
    if id and keep is not None and any(one.id.startswith(id) for one in conflicts):
        settled = memory.settle_conflict(id, keep)
        if shared.json:
            print_json({"kept": [], "settled": settled})
        else:
            click.echo(f"Kept {keep}: {settled.a if keep == 'a' else settled.b}")
        return
    if id is not None and keep is not None:
        kept = facts.settle(id, keep)
        if shared.json:
            print_json({"kept": [*map(fact_to_json, kept)]})
        else:
            click.echo(
                "\n".join(style.with_heading("Kept", [*map(format_fact_row, kept)]))
                or "Both are put away."
            )
        return
    waiting, stale = facts.review(scope=scope), memory.stale(scope=scope)
    if shared.json:
        print_json({"queue": waiting, "stale": stale, "conflicts": conflicts})
        return
    is_asking = not only_list and bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())
    if conflicts:
        from backstory.cli.syncing import review_conflicts

        review_conflicts(memory, conflicts, is_asking=is_asking)
    if stale:
        lines = [f"  {one.text}  {style.dim(f'{one.ref} · {one.change}')}" for one in stale]
        click.echo(
            "\n".join([*style.truncated_section("Their files have changed", lines), _HOW_STALE])
        )
    if not waiting:
        click.echo("" if stale or conflicts else "Nothing to review.", nl=not (stale or conflicts))
    elif not is_asking:
        click.echo(
            "\n".join(
                [
                    *style.truncated_section(
                        pluralize(len(waiting), "doubt"), [*map(format_review_question, waiting)]
                    ),
                    _HOW,
                ]
            )
        )
    else:
        for one in waiting:
            click.echo(format_review_question(one))
            choices = click.Choice([*_ANSWERS, "s", "q"], case_sensitive=False)
            answer = click.prompt(
                "Keep [a], [b], bo[t]h or [n]either; [s]kip, [q]uit",
                "s",
                type=choices,
                show_choices=False,
            )
            if answer == "q":
                break
            try:
                if answer in _ANSWERS:
                    facts.settle(one.id, _ANSWERS[answer])
            except NoMatch:
                click.echo("An earlier answer has settled that one.")
        click.echo(f"{pluralize(len(facts.review(scope=scope)), 'doubt')} left.")


@cli_command("detect-contradictions")
@scope_option
@click.option("--write", is_flag=True, help="Act on the verdicts.")
def detect_contradictions(shared: GlobalOptions, scope: str | None, write: bool) -> None:
    """Let the configured model judge facts that may contradict each other.

    Where it is confident, the outdated one is superseded. The rest goes to `review`.

    \b
    backstory detect-contradictions --write
    """
    judged = open_backstory(shared).facts.detect_contradictions(scope=scope, write=write)
    if shared.json:
        print_json(judged)
        return
    by_outcome: dict[str, list[str]] = {"superseded": [], "review": [], "compatible": []}
    for one in judged.verdicts:
        holds = {one.a.ref: "a holds. ", one.b.ref: "b holds. "}.get(one.current, "")
        reason = f"  {holds}{one.reason} ({one.confidence:.0%} sure)"
        by_outcome[one.outcome].append(
            "\n".join([reason, format_review_side("a", one.a), format_review_side("b", one.b)])
        )
    lines = style.truncated_section(
        "Superseded" if write else "Would be superseded", by_outcome["superseded"]
    )
    lines += style.truncated_section("For `backstory review`", by_outcome["review"])
    lines.append(
        f"{pluralize(len(judged.verdicts), 'pair')} judged, {len(by_outcome['compatible']):,} found "
        "compatible."
    )
    lines += [f"{judged.left:,} more wait for another run."] * bool(judged.left)
    click.echo("\n".join(lines + ["Nothing was changed. --write acts on this."] * (not write)))
