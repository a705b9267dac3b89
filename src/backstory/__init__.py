"""Shared memory and plans for coding agents, built from the history already on your disk."""

from importlib import import_module

# Every hook imports this package, so it imports nothing, not even `typing`, until a name is used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from backstory.api.backstory import Backstory
    from backstory.core.errors import BackstoryError
    from backstory.facts.model import Fact
    from backstory.search.model import Hit
    from backstory.tasks.model import Capture, Step, Task

__all__ = ["Backstory", "BackstoryError", "Capture", "Fact", "Hit", "Step", "Task"]

_MODULES = {
    "Backstory": "api.backstory",
    "BackstoryError": "core.errors",
    "Hit": "search.model",
    "Fact": "facts.model",
    "Capture": "tasks.model",
    "Step": "tasks.model",
    "Task": "tasks.model",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
