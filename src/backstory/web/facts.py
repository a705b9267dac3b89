"""Facts, and the queue of those in doubt."""

from typing import Any

from starlette.responses import Response

from backstory.api.browse import paginate
from backstory.core.errors import BadInput
from backstory.core.text import shorten_line
from backstory.core.time import aware_or_now
from backstory.facts.model import FACT_KINDS
from backstory.web.page import PageRequest

_FACTS, _DOUBTS = 40, 10
_TEXTS = ("description", "body", "apply", "kind", "valid_from", "valid_to")
_LISTS = ("triggers", "tags")
_MARKS: dict[str, tuple[dict[str, Any], str]] = {
    "pin": ({"pinned": True}, "Pinned"),
    "unpin": ({"pinned": False}, "Unpinned"),
    "restore": ({"status": "active"}, "Restored"),
}


def show_facts(visit: PageRequest) -> Response:
    memory, shown = visit.open_backstory(), visit.asked("show")
    found = memory.facts.list(
        scope=visit.asked("scope") or "all",
        status=None if shown in ("", "pinned") else shown,
        pinned=shown == "pinned" or None,
        tags=[visit.asked("tag").lstrip("#")],
    )
    found.sort(key=lambda one: (not one.pinned, -one.time.timestamp() if one.time else 0))
    projects = [f"projects/{name}" for name in memory.browse.names().boards]
    scopes = ["owner", "global", "self", *projects]
    scopes += sorted({one.scope for one in found} - set(scopes))
    page = paginate(found, visit.query_int(), _FACTS)
    return visit.render("facts", page=page, scopes=scopes, now=aware_or_now(None))


def show_fact(visit: PageRequest) -> Response:
    memory = visit.open_backstory()
    found = memory.facts.get(visit.typed("ref") or visit.asked("ref"))
    visit.path, visit.query = "/fact", {"ref": found.ref}
    fields = {"description": found.description, "body": found.details, "apply": found.apply}
    fields |= {"kind": found.kind} | {name: "\n".join(getattr(found, name)) for name in _LISTS}
    for name, moment in (("valid_from", found.valid_from), ("valid_to", found.valid_to)):
        fields[name] = f"{moment.astimezone():%Y-%m-%d}" if moment else ""
    change = memory.change_since(found)
    return visit.render(
        "fact", fact=found, fields=fields, kinds=FACT_KINDS, change=change, now=aware_or_now(None)
    )


def show_review(visit: PageRequest) -> Response:
    memory = visit.open_backstory()
    doubts = paginate(memory.facts.review(), visit.query_int(), _DOUBTS)
    stale = paginate(memory.stale(), visit.query_int("stale"), _DOUBTS)
    conflicts = paginate(memory.conflicts(), visit.query_int("conflicts"), _DOUBTS)
    return visit.render("review", doubts=doubts, stale=stale, conflicts=conflicts)


def handle_add_fact(visit: PageRequest) -> Response:
    saved = visit.open_backstory().facts.remember(
        visit.typed("text"), scope=visit.typed("scope") or None
    )
    visit.query = {}  # A filter might hide it.
    return visit.redirect_back(f"Remembered “{saved.fact.description}”.")


def handle_edit_fact(visit: PageRequest) -> Response:
    """Only what was changed in the form is saved, so what an agent changed meanwhile stays."""
    changed = {name for name in _TEXTS if visit.typed(name) != visit.typed(f"was_{name}")}
    if "description" in changed:  # The details were in view, and what stands there is meant.
        changed.add("body")
    texts: dict[str, Any] = {name: visit.typed(name) for name in changed}
    facts, ref = visit.open_backstory().facts, visit.typed("ref")
    held, add, remove = facts.get(ref), {}, {}
    for name in _LISTS:
        was, now = (visit.typed(one).splitlines() for one in (f"was_{name}", name))
        add[name] = [one for one in now if one not in was]
        remove[name] = [one for one in getattr(held, name) if one in was and one not in now]
    if visit.typed("body") == visit.typed("was_body") != held.details:
        texts.pop("body", None)
    facts.edit(ref, add=add, remove=remove, keep_body=True, **texts)
    return visit.redirect_back("Saved.")


def handle_fact_action(visit: PageRequest) -> Response:
    facts, ref, action = visit.open_backstory().facts, visit.typed("ref"), visit.typed("action")
    if action == "archive":
        return visit.redirect_back(
            f"Archived “{facts.archive(ref).description}”. It can be restored."
        )
    if action not in _MARKS:
        raise BadInput(f"Unknown action {action!r}. Choose from archive, {', '.join(_MARKS)}.")
    changes, verb = _MARKS[action]
    marked = facts.edit(ref, **changes)
    return visit.redirect_back(f"{verb} “{marked.description}”.", marked.ref)


def settle_review_item(visit: PageRequest) -> Response:
    kept = visit.open_backstory().facts.settle(visit.typed("id"), visit.typed("keep"))
    told = " and ".join(f"“{one.description}”" for one in kept)
    return visit.redirect_back(f"Kept {told}." if kept else "Both are put away.")


def settle_conflict(visit: PageRequest) -> Response:
    settled = visit.open_backstory().settle_conflict(visit.typed("id"), keep := visit.typed("keep"))
    chosen = shorten_line(settled.a if keep == "a" else settled.b, 100)
    return visit.redirect_back(f"Chose “{chosen}”. The next sync tells your other machines.")


def confirm_stale_item(visit: PageRequest) -> Response:
    visit.open_backstory().confirm(visit.typed("ref"))
    return visit.redirect_back("Noted that it still holds.")


def archive_stale_item(visit: PageRequest) -> Response:
    memory, ref = visit.open_backstory(), visit.typed("ref")
    if ref.startswith("capture:"):
        memory.captures.archive(ref)
    else:
        memory.facts.archive(ref)
    return visit.redirect_back("Archived.")
