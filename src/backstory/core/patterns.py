"""Regular expressions that are compiled when they are first used.

Every command and hook is a new process, and uses few of the patterns in the modules that it
imports. Compiling them all would take a fifth of its time.
"""

import re
from typing import Any, AnyStr, cast


class _LazyPattern:
    """Stands in for a compiled pattern, and keeps each of its methods after the first call."""

    def __init__(self, pattern: Any, flags: int) -> None:
        self._arguments = (pattern, flags)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Tools that inspect a module ask for such names.
            raise AttributeError(name)
        value = getattr(re.compile(*self._arguments), name)
        setattr(self, name, value)
        return value


def lazy_regex(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Return a pattern as `re.compile` does. Call its methods: `re`'s functions do not take it."""
    return cast("re.Pattern[AnyStr]", _LazyPattern(pattern, flags))
