"""A fact, and whether it holds at a given time."""

import json
import zlib
from collections.abc import Container
from datetime import datetime
from typing import Any, NamedTuple

FACT_KINDS = ("semantic", "procedural", "episodic")
ACTIVE, CANDIDATE, ARCHIVED, SUPERSEDED = "active", "candidate", "archived", "superseded"
FACT_STATUSES = (ACTIVE, CANDIDATE, ARCHIVED, SUPERSEDED)
EXPIRED, UPCOMING = "expired", "upcoming"
DUPLICATE = "duplicate"
FACT_TIME_FIELDS = ("valid_from", "valid_to", "created", "updated")
FACT_LIST_FIELDS = ("triggers", "tags", "topics", "supersedes")


class Fact(NamedTuple):
    ref: str
    scope: str
    slug: str
    name: str = ""
    kind: str = FACT_KINDS[0]
    description: str = ""
    body: str = ""
    apply: str = ""
    """How to act on it."""
    triggers: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    topics: tuple[str, ...] = ()
    status: str = ACTIVE
    pinned: bool = False
    locked: bool = False
    valid_from: datetime | None = None
    valid_to: datetime | None = None
    """The first moment at which it no longer holds."""
    supersedes: tuple[str, ...] = ()
    superseded_by: str = ""
    archived_reason: str = ""
    asserted_by: str = ""
    origin_session: str = ""
    source: str = ""
    """`observation`, or `pattern` or `learning` from `done`; empty if it was simply said."""
    task: str = ""
    created: datetime | None = None
    updated: datetime | None = None
    path: str = ""
    origin_turn: int = 0
    cites: str = ""
    """The files that it names, with their checksums and the commit, from when it was said."""

    @property
    def is_kept(self) -> bool:
        return self.status in (ACTIVE, CANDIDATE)

    def is_valid_at(self, moment: datetime) -> bool:
        has_begun = not self.valid_from or self.valid_from <= moment
        return has_begun and not (self.valid_to and self.valid_to <= moment)

    def is_in_effect(self, now: datetime) -> bool:
        return self.is_kept and self.is_valid_at(now)

    def standing(self, now: datetime) -> str:
        """Its status, or `expired` or `upcoming`."""
        if not self.is_kept or self.is_valid_at(now):
            return self.status
        return EXPIRED if self.valid_to and self.valid_to <= now else UPCOMING

    @property
    def time(self) -> datetime | None:
        """When it was last said."""
        return self.updated or self.created

    @property
    def value(self) -> str:
        """Changes when what it says does."""
        return f"{zlib.crc32(f'{self.description}{chr(0)}{self.body}'.encode()):08x}"

    @property
    def details(self) -> str:
        """The body, unless that only repeats the description."""
        return (
            ""
            if normalize_sentence(self.body) == normalize_sentence(self.description)
            else self.body
        )

    def changes_to_unlink(self, refs: Container[str]) -> dict[str, Any]:
        """The changes that take out its links to these. A slug is made of its fact's words."""

        def is_erased(link: str) -> bool:
            return link in refs or make_fact_ref(self.scope, link) in refs

        changes: dict[str, Any] = {}
        if any(map(is_erased, self.supersedes)):
            changes["supersedes"] = tuple(one for one in self.supersedes if not is_erased(one))
        if is_erased(self.superseded_by):
            changes |= {"superseded_by": "", "status": self.status}
        return changes

    def serialize(self) -> str:
        return json.dumps(self, default=datetime.isoformat, ensure_ascii=False)


def deserialize_fact(text: str) -> Fact:
    fact = Fact._make(tuple(one) if isinstance(one, list) else one for one in json.loads(text))
    times = {
        name: datetime.fromisoformat(at) for name in FACT_TIME_FIELDS if (at := getattr(fact, name))
    }
    return fact._replace(**times)  # type: ignore[arg-type]


def make_fact_ref(scope: str, slug: str) -> str:
    return f"fact:{scope}/{slug}"


def normalize_sentence(text: str) -> str:
    """The same for two texts that differ only in spacing, a first capital and a full stop."""
    text = " ".join(text.split())
    return (text[:1].lower() + text[1:]).rstrip(".!。")
