"""Call the model that the user's own settings name, by running a program or through a URL.

A call can take minutes, so the caller must hold no lock.
"""

import json
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from backstory.core.detach import MODEL_CALL_PREFIX, MODEL_CALL_VARIABLE
from backstory.core.errors import BadInput, ModelError, NotFound
from backstory.core.paths import Environment
from backstory.core.process import find_program, run_with_limits
from backstory.core.settings import Settings, load_settings, read_toml
from backstory.core.text import shorten_line, truncate_middle
from backstory.core.time import aware_or_now
from backstory.llm.ledger import ANSWERED, FAILED, CallLedger
from backstory.llm.reply import MAX_REPLY_BYTES, ModelReply, parse_engine_output
from backstory.redaction.user_text import redact

T = TypeVar("T")

MAX_INPUT_CHARS = 40_000
_CLIENTS = ("claude", "codex")
ENGINE_NAMES = ("auto", *_CLIENTS)
# These would make the child pass for the session that started us.
_SESSION_VARIABLES = (
    "CLAUDECODE",
    "CLAUDE_CODE_SESSION_ID",
    "CODEX_THREAD_ID",
    "BACKSTORY_SESSION",
)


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


def find_installed_engine(environment: Environment, engine: str = "auto") -> str | None:
    """Return `claude` or `codex` if that engine is installed; for `auto`, the first that is."""
    for client in _CLIENTS:
        if engine in (client, "auto") and find_program(client, environment):
            return client
    return None


def require_usable_engine(engine: str, settings: Settings, environment: Environment) -> None:
    """Raise an error if another setting would override this engine, or it is not installed."""
    chosen = configured_engine(settings._replace(summarizer_engine=engine))
    if chosen != engine:
        raise BadInput(f"summarizer.{chosen} is set, and would be used instead. Unset it first.")
    if not find_installed_engine(environment, engine):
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
            self.engine = find_installed_engine(environment) or "claude"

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
        """Send one request to the engine's program or server, and return its unchecked reply."""
        if self.engine != "url":
            return self._run_program(instructions, text)

        from backstory.llm.server import ask_server  # Slow to import.

        return ask_server(self._settings, self._environment, instructions, text)

    def _run_program(self, instructions: str, text: str) -> ModelReply:
        """Run `claude`, `codex` or the user's command in a temporary folder, and read its reply."""
        settings = self._settings
        name = settings.summarizer_command[0] if self.engine == "command" else self.engine
        if not (program := find_program(name, self._environment)):
            raise ModelError(f"{name} is not installed, or cannot be run")
        model = settings.summarizer_model
        with TemporaryDirectory(prefix=MODEL_CALL_PREFIX, ignore_cleanup_errors=True) as temp_dir:
            folder = Path(temp_dir)
            if self.engine == "claude":
                arguments = _build_claude_arguments(model, instructions)
            elif self.engine == "codex":
                arguments = _build_codex_arguments(model, instructions, folder, self._environment)
            else:
                arguments = list(settings.summarizer_command[1:])
                text = f"{instructions}\n\n{text}"
            try:
                result = run_with_limits(
                    [program, *arguments],
                    text.encode(),
                    _make_child_variables(self._environment),
                    cwd=folder,
                    timeout=settings.summarizer_timeout,
                    max_bytes=MAX_REPLY_BYTES,
                )
            except OverflowError:
                raise ModelError("its reply was too long") from None
        # Parsed first, because an error that the engine reports says more than its exit status.
        reply = parse_engine_output(result.stdout.decode(errors="replace"))
        if result.returncode:
            output = (result.stderr.strip() or result.stdout.strip()).decode(errors="replace")
            last_line = output.rpartition("\n")[2]
            detail = f": {last_line}" if last_line else ""
            raise ModelError(f"it ended with status {result.returncode}{detail}")
        return reply


def _make_child_variables(environment: Environment) -> dict[str, str]:
    """Return the variables for a model's program: marked as a model call, with no session id."""
    variables = {"HOME": str(environment.home), "PATH": os.defpath, **environment.variables}
    for name in _SESSION_VARIABLES:
        variables.pop(name, None)
    return variables | {MODEL_CALL_VARIABLE: "1"}


def _build_claude_arguments(model: str, instructions: str) -> list[str]:
    """Return the arguments that run `claude` with no tools, hooks, MCP servers or transcript."""
    arguments = ["-p", "--safe-mode", "--tools", "", "--no-session-persistence"]
    arguments += ["--model", model or "haiku", "--output-format", "json"]
    return [*arguments, "--system-prompt", " ".join(instructions.split())]


def _build_codex_arguments(
    model: str, instructions: str, folder: Path, environment: Environment
) -> list[str]:
    """Return the arguments that run `codex` with no shell, hooks, MCP servers or transcript.

    The instructions are written to a file in `folder`, which the arguments name.
    """
    instructions_file = folder / "instructions.md"
    instructions_file.write_text(instructions, "utf-8")
    overrides = [
        "agents.enabled=false",
        f"model_instructions_file={json.dumps(str(instructions_file), ensure_ascii=False)}",
    ]
    # Codex fails if told to disable a server that it does not have, so read which ones it has.
    with suppress(BadInput, OSError, TypeError):
        home = environment.path_from_variable("CODEX_HOME") or environment.home / ".codex"
        servers = read_toml(home / "config.toml").get("mcp_servers", {})
        overrides += [f"mcp_servers.{name}.enabled=false" for name in servers if "." not in name]
    arguments = ["exec", "--ephemeral", "--json", "--skip-git-repo-check", "-s", "read-only"]
    arguments += ["--disable", "hooks", "--disable", "shell_tool"]
    if model:
        arguments += ["-m", model]
    for override in overrides:
        arguments += ["-c", override]
    return [*arguments, "-"]
