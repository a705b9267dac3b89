"""`Backstory.config`: read and change the user's settings. It works while they have a fault."""

import os
import shlex
from collections.abc import MutableMapping
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from backstory.core.errors import BadInput
from backstory.core.files import decode_text, encode_like, remove_temp_files, write_atomically
from backstory.core.paths import Environment
from backstory.core.settings import (
    SETTING_VALIDATORS,
    Settings,
    flatten_toml,
    read_toml,
    unknown_setting_message,
    validate_settings,
)
from backstory.redaction.user_text import redact
from backstory.store.locks import file_lock

_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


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
