"""Ask the model that the user's own settings name. The caller holds no lock."""

import zlib
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

from backstory.base.environment import Environment
from backstory.base.errors import ModelError
from backstory.base.redaction.texts import safe
from backstory.base.settings import load_settings
from backstory.base.text import one_line, without_middle
from backstory.base.times import aware
from backstory.llm import child, programs
from backstory.llm.engines import engine_of, installed
from backstory.llm.ledger import ANSWERED, FAILED, Ledger
from backstory.llm.reply import Reply

T = TypeVar("T")

INPUT_AT_MOST = 40_000


class Model:
    def __init__(self, environment: Environment, clock: Callable[[], datetime]) -> None:
        """Raises `ModelError` if none is set up. It reads the settings itself, so that nobody can
        hand it a repository's.
        """
        self._environment, self._clock = environment, clock
        self._settings = settings = load_settings(environment.config_file)
        self.engine = engine_of(settings)
        if not self.engine:
            raise ModelError(
                f"No model is set up. Set engine, command or url under [summarizer] in "
                f"{environment.config_file}."
            )
        if self.engine == "url" and not settings.summarizer_model:
            raise ModelError("summarizer.url also needs summarizer.model.")
        if child.VARIABLE in environment.variables:
            raise ModelError("A model that Backstory has called cannot call another.")
        if self.engine == "auto":
            self.engine = installed(environment) or "claude"

    @property
    def setup(self) -> str:
        """Changes with the model's settings."""
        settings = self._settings._asdict().items()
        chosen = [value for name, value in settings if name.startswith("summarizer")]
        return f"{zlib.crc32(ascii(chosen).encode()):08x}"

    def ask(
        self,
        purpose: str,
        instructions: str,
        text: str,
        accept: Callable[[str], T],
        *,
        despite_pause: bool = False,
    ) -> T:
        """`accept` makes a result of the reply, or fails the call with `ModelError`."""
        settings, ledger = self._settings, Ledger(self._environment.state)
        call = ledger.book(
            aware(self._clock()),
            purpose,
            self.engine,
            self.setup,
            despite_pause=despite_pause,
            seconds=settings.summarizer_timeout,
            cap=settings.summarizer_daily_calls,
        )
        reply, outcome = Reply(""), FAILED
        try:
            reply = self._call(instructions, without_middle(safe(text), INPUT_AT_MOST))
            if not reply.text.strip():
                raise ModelError("its reply was empty or cut off")
            if instructions[:80] in reply.text:
                raise ModelError("its reply repeats the request")
            result, outcome = accept(reply.text), ANSWERED
        except (ModelError, OSError) as error:
            late = f"it took over {settings.summarizer_timeout:g} seconds"
            cause = one_line(safe(late if isinstance(error, TimeoutError) else str(error)), 300)
            raise ModelError(f"The model ({self.engine}) failed: {cause.rstrip('.')}.") from None
        finally:
            ledger.close(call, outcome, reply, aware(self._clock()))
        return result

    def _call(self, instructions: str, text: str) -> Reply:
        if self.engine != "url":
            return programs.ask(self.engine, self._settings, self._environment, instructions, text)
        from backstory.llm import server

        return server.ask(self._settings, self._environment, instructions, text)
