"""`Backstory.config`: read and change the user's settings. It works even if they are invalid."""

from contextlib import suppress
from typing import Any, NamedTuple

from backstory.api.base import OwnerAPI
from backstory.core.errors import BackstoryError
from backstory.core.settings import (
    SETTING_VALIDATORS,
    Settings,
    find_settings_errors,
    flatten_toml,
    load_settings,
    read_toml,
)
from backstory.projects.request_context import RequestContext
from backstory.redaction.user_text import redact
from backstory.store.config_file import require_known_setting, set_setting, write_setting
from backstory.store.request import Request


class ConfigSetting(NamedTuple):
    """A setting, with the value in effect and where that comes from."""

    key: str
    value: Any
    default: Any
    source: str
    """`default`, `user` or `repository`."""


class ConfigAPI(OwnerAPI):
    """The settings in the user's `config.toml`, which is at `path`, and the choice of a model."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.path = request.environment.config_file

    def all(self) -> list[ConfigSetting]:
        """Return every setting as it applies to the current project.

        An invalid key or value in the file gives a warning, not an error.
        """
        user_values = dict(flatten_toml(read_toml(self.path)))
        for error in find_settings_errors(self.path):
            self._request.notify(error)
        settings = {}
        for key in SETTING_VALIDATORS:
            default = _to_display_value(_get_value(Settings(), key))
            value = _to_display_value(user_values.get(key, default))
            source = "user" if key in user_values else "default"
            settings[key] = ConfigSetting(key, value, default, source)
        with suppress(BackstoryError):
            ctx = RequestContext(self._request)
            project_settings, _ = ctx.load_project_settings(ctx.project)
            for key in SETTING_VALIDATORS:
                project_value = _get_value(project_settings, key)
                if project_value != _get_value(ctx.settings, key):
                    value = _to_display_value(project_value)
                    settings[key] = settings[key]._replace(value=value, source="repository")
        return list(settings.values())

    def get(self, key: str) -> ConfigSetting:
        """Return one setting, such as `recall.threshold`, as it applies to the current project."""
        require_known_setting(self._request.environment, key)
        return next(setting for setting in self.all() if setting.key == key)

    def set(self, key: str, value: Any) -> ConfigSetting:
        """Write a setting to the user's file, keeping its comments and layout.

        A string is parsed as the setting's type, so "false" works for a switch. Choosing a model's
        program also records where it is, since a call does not inherit the PATH.
        """
        set_setting(self._request.environment, key, value)
        if key in ("summarizer.engine", "summarizer.command"):
            self._record_model_program()
        return self.get(key)

    def unset(self, key: str) -> None:
        """Remove a key from the user's file. This also works for an unknown key that is there."""
        if key in dict(flatten_toml(read_toml(self.path))):
            write_setting(self._request.environment, key, None)
        else:
            require_known_setting(self._request.environment, key)

    def has_model(self) -> bool:
        """Return whether the settings choose a language model."""
        from backstory.llm.client import configured_engine

        return bool(configured_engine(load_settings(self.path)))

    def find_installed_engine(self) -> str | None:
        """Return `claude` or `codex`, whichever is installed and could write the digest."""
        from backstory.llm.programs import find_installed_engine

        return find_installed_engine(self._request.environment)

    def require_usable_engine(self, engine: str) -> None:
        """Raise `BackstoryError` if `summarizer.engine` could not be set to `engine` and work."""
        from backstory.llm.client import require_usable_engine

        require_usable_engine(engine, load_settings(self.path), self._request.environment)

    def _record_model_program(self) -> None:
        """Add to `summarizer.environment` what is needed to run the program that is found here."""
        from backstory.llm.client import configured_engine
        from backstory.llm.programs import record_program

        if find_settings_errors(self.path):
            return
        settings = load_settings(self.path)
        environment = self._request.environment
        entries = record_program(configured_engine(settings), settings, environment)
        if added := [entry for entry in entries if entry not in settings.summarizer_environment]:
            write_setting(environment, "summarizer.environment", entries)
            self._request.notify(f"summarizer.environment now has {' and '.join(added)}.")


def _get_value(settings: Settings, key: str) -> Any:
    """Return the value of a dotted key, such as `brief.characters`."""
    return getattr(settings, key.replace(".", "_"))


def _to_display_value(value: Any) -> Any:
    """Convert a setting's value to a number, a boolean, redacted text or a list of those."""
    if isinstance(value, list | tuple):
        return [_to_display_value(item) for item in value]
    return value if isinstance(value, bool | int | float) else redact(str(value))
