"""`remember`, `observe` and `profile`."""

import re
import sys
from typing import Any

import click

from backstory.cli.fact import (
    date_option,
    fact_label_options,
    fact_to_json,
    print_fact_result,
    scope_option,
)
from backstory.cli.shared import (
    F,
    GlobalOptions,
    cli_command,
    open_backstory,
    print_json,
    read_file_or_stdin,
    to_jsonable,
)
from backstory.core.errors import NoMatch
from backstory.core.text import pluralize
from backstory.facts.model import FACT_KINDS
from backstory.render import style
from backstory.render.facts import (
    FACT_CHANGE_LABELS,
    format_consolidation,
    format_fact_row,
    format_review_question,
    format_review_side,
)

_OTHERS_SHOWN = 200


def _saying(function: F) -> F:
    for option in (
        click.option(
            "--from-json", metavar="JSON", help="An object, a file with one, or - for stdin."
        ),
        fact_label_options,
        click.option("--body", metavar="TEXT", help="The details, in Markdown."),
        click.option("--kind", metavar="KIND", help=f"{', '.join(FACT_KINDS)}."),
        scope_option,
        click.option("--slug", metavar="SLUG", help="A lasting name for the subject."),
        click.argument("words", metavar="TEXT", nargs=-1),
    ):
        function = option(function)
    return function


def _text_and_json(
    words: tuple[str, ...], json: str | None, shared: GlobalOptions
) -> dict[str, Any]:
    if not words and json is None:
        raise click.UsageError("Give the text, or --from-json.")
    if json and not json.lstrip("\ufeff \t\r\n").startswith(("{", "[")):
        json = read_file_or_stdin(json)
    text = read_file_or_stdin("-") if words == ("-",) else " ".join(words) if words else None
    if shared.json and json is None and re.fullmatch(r'(?s)\s*\{\s*".*\}\s*', text or ""):
        text, json = None, text  # To aigg-memory's users, `--json` takes the fact.
    return {"text": text, "from_json": json}


@cli_command("remember")
@_saying
@click.option("--pin/--unpin", "pinned", default=None, help="Make it part of the profile.")
@click.option("--lock/--unlock", "locked", default=None, help="Keep automatic passes off it.")
@click.option("--name", metavar="TEXT", help="A title.")
@click.option("--apply", metavar="TEXT", help="How to act on it.")
@date_option("--valid-from", "When it became true.")
@date_option("--valid-to", "When it stops being true.")
@click.option("--supersedes", multiple=True, metavar="FACT", help="A fact that it replaces.")
def remember(
    shared: GlobalOptions, words: tuple[str, ...], from_json: str | None, **given: Any
) -> None:
    """Save a fact. A new value for a slug updates it.

    It is the speaker's, unless you give --scope or --project.

    \b
    backstory remember "I prefer metric units" --pin
    backstory remember "Staging listens on port 6543" --slug staging_port --scope project
    """
    saved = open_backstory(shared).facts.remember(
        **_text_and_json(words, from_json, shared), **given
    )
    print_fact_result(
        saved.fact, shared.json, FACT_CHANGE_LABELS[saved.change], change=saved.change
    )


@cli_command("observe")
@_saying
@click.option(
    "--min-count",
    type=click.IntRange(1),
    metavar="N",
    help="Promote it now if N sessions have seen it.",
)
def observe(
    shared: GlobalOptions, words: tuple[str, ...], from_json: str | None, **given: Any
) -> None:
    """Note something that may be a fact. Seen in two sessions, it becomes one.

    \b
    backstory observe "Reviews are wanted before lunch" --slug review_time
    """
    found = open_backstory(shared).facts.observe(
        **_text_and_json(words, from_json, shared), **given
    )
    seen = found.observation
    if shared.json:
        fact = fact_to_json(found.fact) if found.fact else None
        print_json(
            to_jsonable(seen) | {"needed": found.needed, "fact": fact, "declined": found.declined}
        )
    elif found.fact:
        click.echo(f"Now a fact:\n{format_fact_row(found.fact)}")
    elif found.declined:
        click.echo(f"Not made a fact: {found.declined}.")
    else:
        then = (
            "`backstory consolidate` promotes it"
            if seen.sessions >= found.needed
            else f"A fact takes {found.needed}"
        )
        click.echo(f"Observed in {pluralize(seen.sessions, 'session')}. {then}.")


@cli_command("profile")
@scope_option
@click.option("--all", "everything", is_flag=True, help="Also what is not pinned.")
def profile(shared: GlobalOptions, scope: str | None, everything: bool) -> None:
    """Show the persona, and what is pinned about the speaker.

    \b
    backstory profile --all
    """
    found = open_backstory(shared).facts.profile(scope=scope)
    others = found.others if everything else []
    if shared.json:
        lists = {"persona": found.persona, "pinned": found.pinned, "others": others}
        facts = {name: [*map(fact_to_json, some)] for name, some in lists.items()}
        print_json({"speaker": found.speaker, **facts, "unpinned": len(found.others)})
        return
    lines = style.with_heading("Persona", [*map(format_fact_row, found.persona)])
    lines += style.with_heading("Pinned", [*map(format_fact_row, found.pinned)])
    lines += style.with_heading("Also known", [*map(format_fact_row, others[:_OTHERS_SHOWN])])
    if rest := len(found.others) - len(others[:_OTHERS_SHOWN]):
        more = "fact list --all" if everything else "profile --all"
        if not everything and (scope or shared.project):
            more += f" --scope {found.others[0].scope}"
        lines.append(f"`backstory {more}` shows {pluralize(rest, 'more fact')}.")
    click.echo(
        "\n".join(lines) or f"Nothing is known of {scope or shared.project or found.speaker} yet."
    )


# `consolidate`, `review` and `detect-contradictions`.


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
        from backstory.cli.export import review_conflicts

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
