"""Scopes, which say whose a fact is. A scope is spelled like its folder in `memory/`."""

from backstory.store.request import OWNER, validate_person_id

GLOBAL = "global"
SELF = "self"  # The assistant's persona.
PROJECTS_PREFIX = "projects/"
PEOPLE_PREFIX = "people/"
FACTS_SUBFOLDER = "facts"


def project_scope(name: str) -> str:
    """Return the scope of the facts that belong to the named project."""
    return PROJECTS_PREFIX + name


def project_name(scope: str) -> str:
    """Return the name of the scope's project, or "" if it is not a project's scope."""
    return scope.removeprefix(PROJECTS_PREFIX) if scope.startswith(PROJECTS_PREFIX) else ""


def speaker_scope(speaker: str) -> str:
    """Return a speaker's personal scope: `owner`, or `people/ID` for a guest."""
    return OWNER if speaker == OWNER else PEOPLE_PREFIX + speaker


def parse_non_project(text: str) -> str | None:
    """Return the scope that a user typed, or None if the text can only name a project."""
    word = text.strip()
    if word.lower().startswith((PEOPLE_PREFIX, "people:")):
        return speaker_scope(validate_person_id(word[len(PEOPLE_PREFIX) :]))
    return {GLOBAL: GLOBAL, SELF: SELF, "persona": SELF, OWNER: OWNER}.get(word.lower())
