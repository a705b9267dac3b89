"""Whose a fact is. A scope is written as its folder in `memory/` is."""

from backstory.store.request import OWNER, validate_person_id

GLOBAL, SELF = "global", "self"
PROJECTS_PREFIX, PEOPLE_PREFIX = "projects/", "people/"
FACTS_SUBFOLDER = "facts"


def project_scope(name: str) -> str:
    return PROJECTS_PREFIX + name


def project_name(scope: str) -> str:
    """Empty for any other scope."""
    return scope.removeprefix(PROJECTS_PREFIX) if scope.startswith(PROJECTS_PREFIX) else ""


def speaker_scope(speaker: str) -> str:
    return OWNER if speaker == OWNER else PEOPLE_PREFIX + speaker


def parse_non_project(given: str) -> str | None:
    """The scope of this name, unless it can only be a project's."""
    word = given.strip()
    if word.lower().startswith((PEOPLE_PREFIX, "people:")):
        return speaker_scope(validate_person_id(word[len(PEOPLE_PREFIX) :]))
    return {GLOBAL: GLOBAL, SELF: SELF, "persona": SELF, OWNER: OWNER}.get(word.lower())
