"""Ask the model that the user's own settings name. The caller holds no lock."""

import zlib
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

from backstory.base.environment import Environment
from backstory.base.errors import ModelError
from backstory.base.redaction.texts import redact
from backstory.base.settings import load_settings
from backstory.base.text import shorten_line, truncate_middle
from backstory.base.times import aware_or_now
from backstory.llm import child, programs
from backstory.llm.engines import configured_engine, find_installed_engine
from backstory.llm.ledger import ANSWERED, FAILED, CallLedger
from backstory.llm.reply import ModelReply

T = TypeVar("T")

MAX_INPUT_CHARS = 40_000


class ModelClient:
    def __init__(self, environment: Environment, clock: Callable[[], datetime]) -> None:
        """Raises `ModelError` if none is set up. It reads the settings itself, so that nobody can
        hand it a repository's.
        """
        self._environment, self._clock = environment, clock
        self._settings = settings = load_settings(environment.config_file)
        self.engine = configured_engine(settings)
        if not self.engine:
            raise ModelError(
                f"No model is set up. Set engine, command or url under [summarizer] in "
                f"{environment.config_file}."
            )
        if self.engine == "url" and not settings.summarizer_model:
            raise ModelError("summarizer.url also needs summarizer.model.")
        if child.MODEL_CALL_VARIABLE in environment.variables:
            raise ModelError("A model that Backstory has called cannot call another.")
        if self.engine == "auto":
            self.engine = find_installed_engine(environment) or "claude"

    @property
    def settings_hash(self) -> str:
        """Changes with the model's settings."""
        settings = self._settings._asdict().items()
        chosen = [value for name, value in settings if name.startswith("summarizer")]
        return f"{zlib.crc32(ascii(chosen).encode()):08x}"

    def ask(
        self,
        purpose: str,
        instructions: str,
        text: str,
        parse_reply: Callable[[str], T],
        *,
        ignore_backoff: bool = False,
    ) -> T:
        """`accept` makes a result of the reply, or fails the call with `ModelError`."""
        settings, ledger = self._settings, CallLedger(self._environment.state_dir)
        call = ledger.start_call(
            aware_or_now(self._clock()),
            purpose,
            self.engine,
            self.settings_hash,
            ignore_backoff=ignore_backoff,
            timeout=settings.summarizer_timeout,
            daily_limit=settings.summarizer_daily_calls,
        )
        reply, outcome = ModelReply(""), FAILED
        try:
            reply = self._call(instructions, truncate_middle(redact(text), MAX_INPUT_CHARS))
            if not reply.text.strip():
                raise ModelError("its reply was empty or cut off")
            if instructions[:80] in reply.text:
                raise ModelError("its reply repeats the request")
            result, outcome = parse_reply(reply.text), ANSWERED
        except (ModelError, OSError) as error:
            late = f"it took over {settings.summarizer_timeout:g} seconds"
            cause = shorten_line(
                redact(late if isinstance(error, TimeoutError) else str(error)), 300
            )
            raise ModelError(f"The model ({self.engine}) failed: {cause.rstrip('.')}.") from None
        finally:
            ledger.finish_call(call, outcome, reply, aware_or_now(self._clock()))
        return result

    def _call(self, instructions: str, text: str) -> ModelReply:
        if self.engine != "url":
            return programs.ask_program(
                self.engine, self._settings, self._environment, instructions, text
            )
        from backstory.llm import server

        return server.ask_server(self._settings, self._environment, instructions, text)
