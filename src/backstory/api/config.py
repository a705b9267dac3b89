"""`Backstory.config`: read and change the user's settings. It works while they have a fault."""

from contextlib import suppress
from typing import Any, NamedTuple

from backstory.core.errors import BackstoryError
from backstory.core.settings import (
    SETTING_VALIDATORS,
    Settings,
    find_settings_errors,
    flatten_toml,
    read_toml,
)
from backstory.projects.request_context import RequestContext
from backstory.redaction.user_text import redact
from backstory.store.config_file import require_known_setting, set_setting, write_setting
from backstory.store.request import Request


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


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(one) for one in value]
    return value if isinstance(value, bool | int | float) else redact(str(value))
