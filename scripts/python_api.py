"""The methods that the manual shows, each with its parameters and the fields of its result."""

import ast
import inspect
import sys
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, get_args, get_type_hints

import backstory

# The members of `Backstory` that the manual shows. Any other is for Backstory's own interfaces.
_DOCUMENTED = {
    *("open", "__enter__", "__exit__", "index", "search", "show", "sessions", "sources"),
    *("forget", "tombstones", "lift", "why", "install", "uninstall", "doctor", "status"),
    *("brief", "consolidate", "import_from", "importable", "sync", "conflicts", "settle_conflict"),
    *("answers", "captures", "digest", "exports", "facts", "plans", "projects", "tasks"),
}
_UNDOCUMENTED_IN_PARTS = {"former_ids"}
_EXPORTED = {getattr(backstory, name) for name in backstory.__all__}


def features() -> Iterator[tuple[str, list[str]]]:
    yield "backstory", list(backstory.__all__)
    yield from _methods("Backstory", backstory.Backstory)
    for kind in sorted(_EXPORTED, key=lambda one: one.__name__):
        if _field_names(kind):
            yield kind.__name__, list(_fields(kind, "", ()))


def _is_documented(api_class: type, name: str) -> bool:
    if api_class is backstory.Backstory:
        return name in _DOCUMENTED
    return not name.startswith("_") and name not in _UNDOCUMENTED_IN_PARTS


def _methods(path: str, api_class: type) -> Iterator[tuple[str, list[str]]]:
    for name, member in inspect.getmembers(api_class):
        if not _is_documented(api_class, name):
            continue
        if isinstance(member, property):
            kind = _hints(member.fget).get("return")
            yield f"{path}.{name}", []
            if _is_ours(kind) and not _field_names(kind):
                yield from _methods(f"{path}.{name}", kind)
        elif inspect.isroutine(member):
            returned = _within(_hints(member).get("return"), "returns ", ())
            yield f"{path}.{name}()", [*parameters(member), *returned]


def parameters(function: Any) -> Iterator[str]:
    given = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    for number, one in enumerate(given, 1):
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            yield f"takes any {one.kind.description}"
            continue
        yield f"takes {one.name}"
        if one.kind is not one.KEYWORD_ONLY:
            yield f"{one.name} is number {number}"
        if one.default is one.empty:
            yield f"needs {one.name}"
        elif isinstance(one.default, bool):
            yield f"{one.name} is {one.default} by default"


def _within(hint: Any, prefix: str, seen: tuple[type, ...]) -> Iterator[str]:
    if hint in _EXPORTED:
        yield f"{prefix}<{hint.__name__}>"
    elif _field_names(hint) and hint not in seen:
        yield from _fields(hint, prefix, seen)
    for argument in get_args(hint):
        if not isinstance(argument, list):
            yield from _within(argument, prefix, seen)


def _fields(record: type, prefix: str, seen: tuple[type, ...]) -> Iterator[str]:
    hints = _hints(record)
    computed = [name for name, one in inspect.getmembers(record) if isinstance(one, property)]
    for name in [*_field_names(record), *(computed if record in _EXPORTED else ())]:
        if not name.startswith("_"):
            yield f"{prefix}.{name}"
            yield from _within(hints.get(name), f"{prefix}.{name}", (*seen, record))


def _is_ours(kind: Any) -> bool:
    return isinstance(kind, type) and kind.__module__.startswith("backstory.")


def _field_names(kind: Any) -> list[str]:
    if not _is_ours(kind):
        return []
    if is_dataclass(kind):
        return [one.name for one in fields(kind)]
    return list(getattr(kind, "_fields", None) or getattr(kind, "__struct_fields__", ()))


def _hints(annotated: Any) -> dict[str, Any]:
    return get_type_hints(annotated, _names_in(annotated.__module__), {})


@cache
def _names_in(module: str) -> dict[str, Any]:
    """With those that it imports only for the type checker."""
    names = dict(vars(sys.modules[module]))
    for node in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(compile(ast.Module(node.body, []), module, "exec"), names)
    return names
