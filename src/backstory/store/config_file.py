"""Change one setting in the user's `config.toml`, keeping its comments and layout.

This works even while other settings in the file are invalid.
"""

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

_BOOLEAN_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def set_setting(environment: Environment, key: str, value: Any) -> None:
    """Check a value and write it to the user's `config.toml`. Text is parsed as the key's type."""
    require_known_setting(environment, key)
    default = getattr(Settings(), key.replace(".", "_"))
    if isinstance(value, str):
        value = _parse_value(value, default, key)
    if isinstance(value, tuple):
        value = list(value)
    validate_settings({key: value}, environment.config_file)
    texts = value if isinstance(value, list) else [str(value)]
    if any(redact(text) != text for text in texts):
        raise BadInput(
            "That seems to hold a secret. "
            "summarizer.key_variable or summarizer.environment can name its variable."
        )
    write_setting(environment, key, value)


def require_known_setting(environment: Environment, key: str) -> None:
    """Raise `BadInput`, naming the config file, unless `key` is one of Backstory's settings."""
    if key not in SETTING_VALIDATORS:
        raise BadInput(f"{environment.config_file}: {unknown_setting_message(key)}")


def write_setting(environment: Environment, key: str, value: Any) -> None:
    """Write a value to `config.toml` without validating it, or remove the key if it is None.

    The edit is read back first, and refused if it would change any other setting.
    """
    path = environment.config_file
    with file_lock(environment.state_dir / "config.lock", timeout=30):
        expected = dict(flatten_toml(read_toml(path))) | {key: value}
        if value is None:
            del expected[key]
        if path.exists() and not os.access(path, os.W_OK):
            raise BadInput(f"{path} is read-only.")
        content = path.read_bytes() if path.exists() else b""
        edited = _edit_toml(decode_text(content, path), key, value)
        if edited is None or dict(flatten_toml(tomlkit.parse(edited).unwrap())) != expected:
            raise BadInput(f"{key} cannot be changed safely in {path}. Edit the file.")
        remove_temp_files(path)
        write_atomically(path, encode_like(content, edited))


def _edit_toml(text: str, key: str, value: Any) -> str | None:
    """Return the TOML with a dotted key set, or removed if `value` is None. None if that fails."""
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
        edited = tomlkit.dumps(document)
        tomlkit.parse(edited)  # tomlkit can write TOML that is not valid.
        return edited
    return None


def _parse_value(text: str, default: Any, key: str) -> Any:
    """Parse typed text as a value of the default's type.

    Text that cannot be parsed is returned as it is, for validation to refuse with the key's name.
    """
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        return _BOOLEAN_WORDS.get(text.strip().lower(), text)
    if isinstance(default, tuple) and not text.lstrip().startswith("["):
        with suppress(ValueError):
            words = shlex.split(text) if key == "summarizer.command" else text.split(",")
            return [word.strip() for word in words if word.strip()]
    with suppress(TOMLKitError):
        return tomlkit.value(text.strip()).unwrap()
    return text
