"""Say when redaction changes what is being saved, or keep it as typed if the owner asks.

Only what a call is given counts. A secret that is already in a file is neither reported as
changed nor let through.
"""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

from backstory.core.files import make_private_folder, write_atomically
from backstory.core.text import pluralize, shorten_line
from backstory.redaction import as_typed
from backstory.redaction.user_text import find_redacted_values, redact
from backstory.store.request import Request
from backstory.store.transaction import memory_lock

F = TypeVar("F", bound=Callable[..., Any])

# These parameters pick out what is stored already, and are not saved themselves.
_REFERENCES = {
    *("task", "step", "fact", "decision", "scope"),
    *("by", "after", "before", "depends_on", "supersedes", "remove"),
}
_MAX_QUOTED_CHARS = 80
_MAX_SCREENED_CHARS = 1_000_000  # A longer argument is refused by whatever would save it.


class Screening:
    """What redaction finds in the texts that one call is about to save."""

    def __init__(self, request: Request, cleanup: ExitStack) -> None:
        self.is_saved = True
        """Set it to False if the call turns out to save nothing."""
        self.is_dry_run = False
        self._request = request
        self._cleanup = cleanup
        self._records: set[str] = set()
        self._example = ""

    def add(self, text: str) -> None:
        """Look at a text before it is redacted. With `as_typed`, its values are kept from now."""
        if not (values := find_redacted_values(text)):
            return
        records = set(map(as_typed.record_path, values))
        self._records |= records
        if self._request.as_typed:
            self._cleanup.enter_context(as_typed.with_records(records))
        elif not self._example:
            before, mark, after = redact(text).partition("[redacted:")
            lead = before.rpartition("\n")[2][-_MAX_QUOTED_CHARS // 2 :]
            self._example = shorten_line(lead + mark + after.partition("\n")[0], _MAX_QUOTED_CHARS)

    def finish(self) -> None:
        """Record the values that were kept, and tell the caller what became of them."""
        if not (self._records and self.is_saved):
            return
        request = self._request
        count = pluralize(len(self._records), "value")
        if not request.as_typed:
            request.notify(
                f"Redaction {'would replace' if self.is_dry_run else 'replaced'} {count}: "
                f"“{self._example}”. The owner can keep what is no secret, with --as-typed in a "
                "terminal or “As typed” on the web page."
            )
        elif not self.is_dry_run:
            self._save_records()
            request.notify(f"Kept {count} as typed, to be shown to agents, committed and synced.")

    def _save_records(self) -> None:
        """Write a record for each value."""
        environment = self._request.environment
        with memory_lock(self._request):
            make_private_folder(environment.memory_dir / as_typed.RECORD_FOLDER)
            for path in self._records:
                write_atomically(environment.memory_dir / path, as_typed.RECORD_CONTENT)


_current: ContextVar[Screening | None] = ContextVar("screening", default=None)


@contextmanager
def screen_input(request: Request) -> Iterator[Screening]:
    """Yield a screening for a call that saves text, and finish it if the call succeeds.

    The memory lock must not be held. A call inside another shares the outer one's screening.
    """
    if outer := _current.get():
        yield outer
        return
    if request.as_typed:
        request.require_owner()
    as_typed.use_records_of(request.environment.memory_dir)
    with ExitStack() as cleanup:
        screening = Screening(request, cleanup)
        cleanup.callback(_current.reset, _current.set(screening))
        yield screening
        screening.finish()


def screen_text(text: str) -> str:
    """Add a text from a file to the screening that is under way, if any, and return it redacted."""
    if screening := _current.get():
        screening.add(text)
    return redact(text)


def screens_arguments(method: F) -> F:
    """Make a method of the API screen each text that it is given to save."""

    @wraps(method)
    def screened(self: Any, *args: Any, **kwargs: Any) -> Any:
        arguments = inspect.signature(method).bind(self, *args, **kwargs).arguments
        if text := arguments.get("from_json"):
            with suppress(ValueError, RecursionError):  # The method says what is wrong with it.
                arguments["from_json"] = [text, *_iter_texts(json.loads(text))]
        with screen_input(self._request) as screening:
            for text in _iter_texts(arguments):
                if len(text) <= _MAX_SCREENED_CHARS:
                    screening.add(text)
            return method(self, *args, **kwargs)

    return cast(F, screened)


def _iter_texts(value: object) -> Iterator[str]:
    """Yield the strings in nested lists and mappings, but not those that are references."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from _iter_texts([item for key, item in value.items() if key not in _REFERENCES])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_texts(item)
