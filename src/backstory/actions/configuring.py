"""`Backstory.config`: read and change the user's settings. It works while they have a fault."""

import os
import shlex
from collections.abc import MutableMapping
from contextlib import suppress
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError

from backstory.actions.request import Request
from backstory.actions.standpoint import RequestContext
from backstory.base.environment import Environment
from backstory.base.errors import BackstoryError, BadInput
from backstory.base.files import decode_text, encode_like, remove_temp_files, write_atomically
from backstory.base.locks import file_lock
from backstory.base.redaction.texts import redact
from backstory.base.settings import (
    SETTING_VALIDATORS,
    Settings,
    find_settings_errors,
    flatten_toml,
    read_toml,
    unknown_setting_message,
    validate_settings,
)

_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class ConfigSetting(NamedTuple):
    key: str
    value: Any
    default: Any
    source: str
    """`default`, `user` or `repository`."""


class ConfigAPI:
    def __init__(self, request: Request) -> None:
        request.require_owner()
        self._request = request
        self.path = request.environment.config_file

    def all(self) -> list[ConfigSetting]:
        """As they hold for the current project. A fault in the file is a remark."""
        given, found = dict(flatten_toml(read_toml(self.path))), {}
        for fault in find_settings_errors(self.path):
            self._request.notify(fault)
        for key in SETTING_VALIDATORS:
            default = _plain(getattr(Settings(), key.replace(".", "_")))
            source = "user" if key in given else "default"
            found[key] = ConfigSetting(key, _plain(given.get(key, default)), default, source)
        with suppress(BackstoryError):
            at = RequestContext(self._request)
            here = at.load_project_settings(at.project)[0]
            for key, name in ((key, key.replace(".", "_")) for key in SETTING_VALIDATORS):
                if (theirs := getattr(here, name)) != getattr(at.settings, name):
                    found[key] = found[key]._replace(value=_plain(theirs), source="repository")
        return list(found.values())

    def get(self, key: str) -> ConfigSetting:
        require_known_setting(self._request.environment, key)
        return next(one for one in self.all() if one.key == key)

    def set(self, key: str, value: Any) -> ConfigSetting:
        """Text is read as the setting's kind of value. Comments and layout stay."""
        set_setting(self._request.environment, key, value)
        return self.get(key)

    def unset(self, key: str) -> None:
        """It may be one that is unknown, and so a fault."""
        if key in dict(flatten_toml(read_toml(self.path))):
            write_setting(self._request.environment, key, None)
        else:
            require_known_setting(self._request.environment, key)


def set_setting(environment: Environment, key: str, value: Any) -> None:
    """Check a value and write it to the user's `config.toml`. Text is parsed as the key's type."""
    require_known_setting(environment, key)
    default = getattr(Settings(), key.replace(".", "_"))
    value = _parsed(value, default, key) if isinstance(value, str) else value
    value = list(value) if isinstance(value, tuple) else value
    validate_settings({key: value}, environment.config_file)
    if any(redact(one) != one for one in (value if isinstance(value, list) else [str(value)])):
        raise BadInput(
            "That seems to hold a secret. summarizer.key_variable can name its variable."
        )
    write_setting(environment, key, value)


def require_known_setting(environment: Environment, key: str) -> None:
    if key not in SETTING_VALIDATORS:
        raise BadInput(f"{environment.config_file}: {unknown_setting_message(key)}")


def write_setting(environment: Environment, key: str, value: Any) -> None:
    with file_lock(environment.state_dir / "config.lock", timeout=30):
        before = dict(flatten_toml(read_toml(environment.config_file)))
        if environment.config_file.exists() and not os.access(environment.config_file, os.W_OK):
            raise BadInput(f"{environment.config_file} is read-only.")
        content = environment.config_file.read_bytes() if environment.config_file.exists() else b""
        edited = _edited(decode_text(content, environment.config_file), key, value)
        wanted = {name: one for name, one in (before | {key: value}).items() if one is not None}
        if edited is None or dict(flatten_toml(tomlkit.parse(edited).unwrap())) != wanted:
            raise BadInput(
                f"{key} cannot be changed safely in {environment.config_file}. Edit the file."
            )
        remove_temp_files(environment.config_file)
        write_atomically(environment.config_file, encode_like(content, edited))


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
    return value if isinstance(value, bool | int | float) else redact(str(value))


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
