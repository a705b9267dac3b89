"""Call the model that the user's own settings name, by running a program or through a URL.

A call can take minutes, so the caller must hold no lock.
"""

import shutil
import zlib
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from backstory.core.detach import MODEL_CALL_PREFIX, MODEL_CALL_VARIABLE
from backstory.core.errors import BadInput, ModelError, NotFound
from backstory.core.files import make_private_folder
from backstory.core.paths import Environment
from backstory.core.process import run_with_limits
from backstory.core.settings import Settings, load_settings
from backstory.core.text import shorten_line, truncate_middle
from backstory.core.time import aware_or_now
from backstory.llm.ledger import ANSWERED, FAILED, CallLedger
from backstory.llm.programs import CLIENT_ENGINES, find_installed_engine, require_model_program
from backstory.llm.reply import MAX_REPLY_BYTES, ModelReply, parse_engine_output
from backstory.llm.server import ask_server
from backstory.llm.variables import make_model_environment
from backstory.redaction.user_text import redact

T = TypeVar("T")

MAX_INPUT_CHARS = 40_000
ENGINE_NAMES = ("auto", *CLIENT_ENGINES)


def configured_engine(settings: Settings) -> str:
    """Return the engine that the settings choose: `command`, `url`, `auto`, `claude` or `codex`.

    It is empty if no model is set up.
    """
    if settings.summarizer_engine == "off":
        return ""
    if settings.summarizer_command:
        return "command"
    if settings.summarizer_url:
        return "url"
    return settings.summarizer_engine


def require_usable_engine(engine: str, settings: Settings, environment: Environment) -> None:
    """Raise an error if another setting would override this engine, or it is not installed."""
    chosen = configured_engine(settings._replace(summarizer_engine=engine))
    if chosen != engine:
        raise BadInput(f"summarizer.{chosen} is set, and would be used instead. Unset it first.")
    searched = (environment, make_model_environment(settings, environment))
    if not any(find_installed_engine(place, engine) for place in searched):
        raise NotFound(f"No program was found for the engine {engine}.")


class ModelClient:
    """Sends requests to the configured model, within the limits that the ledger keeps.

    It reads the user's settings itself, so that nobody can hand it a repository's. Creating a
    client raises `ModelError` if no model is set up.
    """

    def __init__(self, environment: Environment, clock: Callable[[], datetime]) -> None:
        self._environment = environment
        self._clock = clock
        self._settings = load_settings(environment.config_file)
        self.engine = configured_engine(self._settings)
        if not self.engine:
            raise ModelError(
                f"No model is set up. Set engine, command or url under [summarizer] in "
                f"{environment.config_file}."
            )
        if self.engine == "url" and not self._settings.summarizer_model:
            raise ModelError("summarizer.url also needs summarizer.model.")
        if MODEL_CALL_VARIABLE in environment.variables:
            raise ModelError("A model that Backstory has called cannot call another.")
        if self.engine == "auto":
            model_environment = make_model_environment(self._settings, environment)
            self.engine = find_installed_engine(model_environment) or "claude"

    @property
    def settings_hash(self) -> str:
        """A checksum of the `summarizer` settings."""
        settings = self._settings._asdict().items()
        values = [value for name, value in settings if name.startswith("summarizer")]
        return f"{zlib.crc32(ascii(values).encode()):08x}"

    def ask(
        self,
        purpose: str,
        instructions: str,
        text: str,
        parse_reply: Callable[[str], T],
        *,
        ignore_backoff: bool = False,
    ) -> T:
        """Send the model the instructions and the redacted text, and return its parsed reply.

        The call is recorded in the ledger under `purpose`. Any failure raises `ModelError`, and
        `parse_reply` can raise that too, to count a bad reply as a failed call.
        """
        settings = self._settings
        ledger = CallLedger(self._environment.state_dir)
        call = ledger.start_call(
            aware_or_now(self._clock()),
            purpose,
            self.engine,
            self.settings_hash,
            ignore_backoff=ignore_backoff,
            timeout=settings.summarizer_timeout,
            daily_limit=settings.summarizer_daily_calls,
        )
        reply = ModelReply(text="")
        outcome = FAILED
        try:
            reply = self._send(instructions, truncate_middle(redact(text), MAX_INPUT_CHARS))
            if not reply.text.strip():
                raise ModelError("its reply was empty or cut off")
            if instructions[:80] in reply.text:
                raise ModelError("its reply repeats the request")
            result = parse_reply(reply.text)
            outcome = ANSWERED
        except (ModelError, OSError) as error:
            cause = str(error)
            if isinstance(error, TimeoutError):
                cause = f"it took over {settings.summarizer_timeout:g} seconds"
            cause = shorten_line(redact(cause), 300)
            raise ModelError(f"The model ({self.engine}) failed: {cause.rstrip('.')}.") from None
        finally:
            ledger.finish_call(call, outcome, reply, aware_or_now(self._clock()))
        return result

    def _send(self, instructions: str, text: str) -> ModelReply:
        """Send one request to the engine's program or server, and return its unchecked reply.

        It runs in a new folder in the cache. TMPDIR could put it inside a project.
        """
        cache_dir = self._environment.cache_dir
        make_private_folder(cache_dir)
        for abandoned in cache_dir.glob(f"{MODEL_CALL_PREFIX}*"):  # There is one call at a time.
            shutil.rmtree(abandoned, ignore_errors=True)
        with TemporaryDirectory(
            prefix=MODEL_CALL_PREFIX, dir=cache_dir, ignore_cleanup_errors=True
        ) as name:
            try:
                if self.engine != "url":
                    return self._run_program(instructions, text, Path(name))
                return ask_server(self._settings, self._environment, instructions, text, Path(name))
            except OverflowError:
                raise ModelError("its reply was too long") from None

    def _run_program(self, instructions: str, text: str, folder: Path) -> ModelReply:
        """Run `claude`, `codex` or the user's command in `folder`, and read its reply."""
        settings = self._settings
        name = settings.summarizer_command[0] if self.engine == "command" else self.engine
        program = require_model_program(name, settings, self._environment)
        model_environment = make_model_environment(settings, self._environment)
        variables = dict(model_environment.variables)
        if self.engine == "claude":
            arguments = _build_claude_arguments(settings.summarizer_model, instructions)
            variables["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        elif self.engine == "codex":
            from backstory.llm.codex import build_codex_arguments, make_codex_home  # Slow import.

            arguments = build_codex_arguments(settings.summarizer_model)
            variables["CODEX_HOME"] = str(make_codex_home(folder, instructions, model_environment))
        else:
            arguments = list(settings.summarizer_command[1:])
            text = f"{instructions}\n\n{text}"
        result = run_with_limits(
            [program, *arguments],
            text.encode(),
            variables,
            cwd=folder,
            timeout=settings.summarizer_timeout,
            max_bytes=MAX_REPLY_BYTES,
        )
        # Parsed first, because an error that the engine reports says more than its exit status.
        reply = parse_engine_output(result.stdout.decode(errors="replace"))
        if result.returncode:
            output = (result.stderr.strip() or result.stdout.strip()).decode(errors="replace")
            last_line = output.rpartition("\n")[2]
            detail = f": {last_line}" if last_line else ""
            raise ModelError(f"it ended with status {result.returncode}{detail}")
        return reply


def _build_claude_arguments(model: str, instructions: str) -> list[str]:
    """Return the arguments that run `claude` with no tools, hooks, MCP servers or transcript."""
    arguments = ["-p", "--safe-mode", "--tools", "", "--no-session-persistence"]
    arguments += ["--setting-sources", "user", "--effort", "low"]
    arguments += ["--model", model or "haiku", "--output-format", "json"]
    return [*arguments, "--system-prompt", " ".join(instructions.split())]
