"""The views that show and change facts, and those of the review queue."""

from typing import Any

from starlette.responses import Response

from backstory.api.browse import paginate
from backstory.core.errors import BadInput
from backstory.core.text import shorten_line
from backstory.core.time import aware_or_now, to_local
from backstory.facts.model import FACT_KINDS
from backstory.web.page import PageRequest

_FACTS_PER_PAGE = 40
_REVIEW_ITEMS_PER_PAGE = 10
_TEXT_FIELDS = ("description", "body", "apply", "kind", "valid_from", "valid_to")
_LIST_FIELDS = ("triggers", "tags")
# For each button: the edit that it makes, and the verb that reports it.
_EDIT_ACTIONS: dict[str, tuple[dict[str, Any], str]] = {
    "pin": ({"pinned": True}, "Pinned"),
    "unpin": ({"pinned": False}, "Unpinned"),
    "restore": ({"status": "active"}, "Restored"),
}


def show_facts(request: PageRequest) -> Response:
    """Show a page of the facts that pass the filters: pinned ones first, then the latest."""
    memory = request.open_backstory()
    selection = request.param("show")
    facts = memory.facts.list(
        scope=request.param("scope") or "all",
        status=None if selection in ("", "pinned") else selection,
        pinned=True if selection == "pinned" else None,
        tags=[request.param("tag").lstrip("#")],
    )
    facts.sort(key=lambda fact: (not fact.pinned, -fact.time.timestamp() if fact.time else 0))
    project_scopes = [f"projects/{name}" for name in memory.browse.names().boards]
    scopes = ["owner", "global", "self", *project_scopes]
    scopes += sorted({fact.scope for fact in facts} - set(scopes))
    page = paginate(facts, request.int_param("page"), _FACTS_PER_PAGE)
    return request.render("facts", page=page, scopes=scopes, now=aware_or_now(None))


def show_fact(request: PageRequest) -> Response:
    """Show one fact, with the form that edits it."""
    memory = request.open_backstory()
    fact = memory.facts.get(request.form_value("ref") or request.param("ref"))
    # After a failed change, the request may still point to the page that its form was on.
    request.path = "/fact"
    request.query = {"ref": fact.ref}
    fields = {
        "description": fact.description,
        "body": fact.details,
        "apply": fact.apply,
        "kind": fact.kind,
        "triggers": "\n".join(fact.triggers),
        "tags": "\n".join(fact.tags),
    }
    for name, moment in (("valid_from", fact.valid_from), ("valid_to", fact.valid_to)):
        fields[name] = f"{to_local(moment):%Y-%m-%d}" if moment else ""
    warning = memory.change_since(fact)
    now = aware_or_now(None)
    return request.render(
        "fact", fact=fact, fields=fields, kinds=FACT_KINDS, stale_warning=warning, now=now
    )


def show_review(request: PageRequest) -> Response:
    """Show the possible contradictions, the stale items and the conflicts between machines."""
    memory = request.open_backstory()
    questions = paginate(memory.facts.review(), request.int_param("page"), _REVIEW_ITEMS_PER_PAGE)
    stale = paginate(memory.stale(), request.int_param("stale"), _REVIEW_ITEMS_PER_PAGE)
    conflicts = paginate(memory.conflicts(), request.int_param("conflicts"), _REVIEW_ITEMS_PER_PAGE)
    return request.render("review", questions=questions, stale=stale, conflicts=conflicts)


def add_fact(request: PageRequest) -> Response:
    """Remember the form's text as a fact."""
    facts = request.open_backstory().facts
    result = facts.remember(request.form_value("text"), scope=request.form_value("scope") or None)
    request.query = {}  # A filter might hide the new fact.
    return request.redirect_back(f"Remembered “{result.fact.description}”.")


def edit_fact(request: PageRequest) -> Response:
    """Save only the fields that were changed in the form, so that an agent's edits meanwhile stay.

    For each field, the form also sends `was_FIELD`: its value when the page was loaded.
    """
    form_value = request.form_value
    changes: dict[str, Any] = {
        name: form_value(name)
        for name in _TEXT_FIELDS
        if form_value(name) != form_value(f"was_{name}")
    }
    facts = request.open_backstory().facts
    ref = form_value("ref")
    stored = facts.get(ref)
    # The body was in view beside the new description, so it is saved as it was shown,
    # unless someone else has changed it since.
    if "description" in changes and form_value("body") == stored.details:
        changes["body"] = stored.details
    add = {}
    remove = {}
    for name in _LIST_FIELDS:
        old = form_value(f"was_{name}").splitlines()
        new = form_value(name).splitlines()
        add[name] = [item for item in new if item not in old]
        remove[name] = [item for item in getattr(stored, name) if item in old and item not in new]
    facts.edit(ref, add=add, remove=remove, keep_body=True, **changes)
    return request.redirect_back("Saved.")


def apply_fact_action(request: PageRequest) -> Response:
    """Archive, restore, pin or unpin a fact, as the form's `action` says."""
    facts = request.open_backstory().facts
    ref = request.form_value("ref")
    action = request.form_value("action")
    if action == "archive":
        fact = facts.archive(ref)
        return request.redirect_back(f"Archived “{fact.description}”. It can be restored.")
    if action not in _EDIT_ACTIONS:
        choices = ", ".join(["archive", *_EDIT_ACTIONS])
        raise BadInput(f"Unknown action {action!r}. Choose from {choices}.")
    changes, verb = _EDIT_ACTIONS[action]
    fact = facts.edit(ref, **changes)
    return request.redirect_back(f"{verb} “{fact.description}”.", focus=fact.ref)


def settle_review_item(request: PageRequest) -> Response:
    """Settle a possible contradiction by keeping one of its facts, both or neither."""
    facts = request.open_backstory().facts
    kept_facts = facts.settle(request.form_value("id"), request.form_value("keep"))
    descriptions = " and ".join(f"“{fact.description}”" for fact in kept_facts)
    return request.redirect_back(f"Kept {descriptions}." if kept_facts else "Both are put away.")


def settle_conflict(request: PageRequest) -> Response:
    """Settle a conflict between machines with the value that the form chose."""
    side = request.form_value("keep")
    conflict = request.open_backstory().settle_conflict(request.form_value("id"), side)
    value = shorten_line(conflict.a if side == "a" else conflict.b, 100)
    return request.redirect_back(f"Chose “{value}”. The next sync tells your other machines.")


def confirm_stale_item(request: PageRequest) -> Response:
    """Record that a fact or decision still holds, although its files have changed."""
    request.open_backstory().confirm(request.form_value("ref"))
    return request.redirect_back("Noted that it still holds.")


def archive_stale_item(request: PageRequest) -> Response:
    """Archive a fact or decision whose files have changed."""
    memory = request.open_backstory()
    ref = request.form_value("ref")
    if ref.startswith("capture:"):
        memory.captures.archive(ref)
    else:
        memory.facts.archive(ref)
    return request.redirect_back("Archived.")
