"""`Backstory.config`: read and change the user's settings. It works while they have a fault."""

import os
import shlex
from collections.abc import MutableMapping
from contextlib import suppress
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError

from backstory.actions.request import Request
from backstory.actions.standpoint import Standpoint
from backstory.base.environment import Environment
from backstory.base.errors import BackstoryError, BadInput
from backstory.base.files import plain_text, remove_drafts, saved_like, write_atomically
from backstory.base.locks import locked
from backstory.base.redaction.texts import safe
from backstory.base.settings import KEYS, Settings, checked, faults_in, flatten, read_toml, unknown

_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Setting(NamedTuple):
    key: str
    value: Any
    default: Any
    source: str
    """`default`, `user` or `repository`."""


class Config:
    def __init__(self, request: Request) -> None:
        request.require_owner()
        self._request = request
        self.path = request.environment.config_file

    def all(self) -> list[Setting]:
        """As they hold for the current project. A fault in the file is a remark."""
        given, found = dict(flatten(read_toml(self.path))), {}
        for fault in faults_in(self.path):
            self._request.notify(fault)
        for key in KEYS:
            default = _plain(getattr(Settings(), key.replace(".", "_")))
            source = "user" if key in given else "default"
            found[key] = Setting(key, _plain(given.get(key, default)), default, source)
        with suppress(BackstoryError):
            at = Standpoint(self._request)
            here = at.settings_of(at.project)[0]
            for key, name in ((key, key.replace(".", "_")) for key in KEYS):
                if (theirs := getattr(here, name)) != getattr(at.settings, name):
                    found[key] = found[key]._replace(value=_plain(theirs), source="repository")
        return list(found.values())

    def get(self, key: str) -> Setting:
        require_known_setting(self._request.environment, key)
        return next(one for one in self.all() if one.key == key)

    def set(self, key: str, value: Any) -> Setting:
        """Text is read as the setting's kind of value. Comments and layout stay."""
        set_setting(self._request.environment, key, value)
        return self.get(key)

    def unset(self, key: str) -> None:
        """It may be one that is unknown, and so a fault."""
        if key in dict(flatten(read_toml(self.path))):
            write_setting(self._request.environment, key, None)
        else:
            require_known_setting(self._request.environment, key)


def set_setting(environment: Environment, key: str, value: Any) -> None:
    """Check a value and write it to the user's `config.toml`. Text is parsed as the key's type."""
    require_known_setting(environment, key)
    default = getattr(Settings(), key.replace(".", "_"))
    value = _parsed(value, default, key) if isinstance(value, str) else value
    value = list(value) if isinstance(value, tuple) else value
    checked({key: value}, environment.config_file)
    if any(safe(one) != one for one in (value if isinstance(value, list) else [str(value)])):
        raise BadInput(
            "That seems to hold a secret. summarizer.key_variable can name its variable."
        )
    write_setting(environment, key, value)


def require_known_setting(environment: Environment, key: str) -> None:
    if key not in KEYS:
        raise BadInput(f"{environment.config_file}: {unknown(key)}")


def write_setting(environment: Environment, key: str, value: Any) -> None:
    with locked(environment.state / "config.lock", wait=30):
        before = dict(flatten(read_toml(environment.config_file)))
        if environment.config_file.exists() and not os.access(environment.config_file, os.W_OK):
            raise BadInput(f"{environment.config_file} is read-only.")
        content = environment.config_file.read_bytes() if environment.config_file.exists() else b""
        edited = _edited(plain_text(content, environment.config_file), key, value)
        wanted = {name: one for name, one in (before | {key: value}).items() if one is not None}
        if edited is None or dict(flatten(tomlkit.parse(edited).unwrap())) != wanted:
            raise BadInput(
                f"{key} cannot be changed safely in {environment.config_file}. Edit the file."
            )
        remove_drafts(environment.config_file)
        write_atomically(environment.config_file, saved_like(content, edited))


def _edited(text: str, key: str, value: Any) -> str | None:
    with suppress(TOMLKitError, TypeError, AttributeError):
        document = tomlkit.parse(text)
        table: MutableMapping[str, Any] = document
        *sections, name = [key] if key in document else key.split(".")
        for section in sections:
            table = table.setdefault(section, tomlkit.table())
        if value is None:
            del table[name]
        else:
            table[name] = value
        tomlkit.parse(edited := tomlkit.dumps(document))
        return edited
    return None


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(one) for one in value]
    return value if isinstance(value, bool | int | float) else safe(str(value))


def _parsed(text: str, default: Any, key: str) -> Any:
    """What cannot be read stays text, and is then refused by name."""
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        return _WORDS.get(text.strip().lower(), text)
    if isinstance(default, tuple) and not text.lstrip().startswith("["):
        with suppress(ValueError):
            words = shlex.split(text) if key == "summarizer.command" else text.split(",")
            return [word for one in words if (word := one.strip())]
    with suppress(TOMLKitError):
        return tomlkit.value(text.strip()).unwrap()
    return text
