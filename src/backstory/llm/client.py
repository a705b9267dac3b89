"""Ask the model that the user's own settings name. The caller holds no lock."""

import json
import os
import shutil
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from backstory.core.detach import MODEL_CALL_PREFIX, MODEL_CALL_VARIABLE
from backstory.core.errors import BadInput, ModelError, NotFound
from backstory.core.paths import Environment
from backstory.core.process import run_with_limits
from backstory.core.settings import Settings, load_settings, read_toml
from backstory.core.text import shorten_line, truncate_middle
from backstory.core.time import aware_or_now
from backstory.llm.ledger import ANSWERED, FAILED, CallLedger
from backstory.llm.reply import MAX_REPLY_BYTES, ModelReply, parse_engine_output
from backstory.redaction.user_text import redact

# These would make the child pass for the session that started us.
_SESSION_VARIABLES = (
    "CLAUDECODE",
    "CLAUDE_CODE_SESSION_ID",
    "CODEX_THREAD_ID",
    "BACKSTORY_SESSION",
)


def find_program(name: str, environment: Environment) -> str | None:
    """Never in the current folder, which may be somebody else's repository."""
    if Path(name).name != name:
        path = environment.config_file.parent / environment.expand_user(name)
        return shutil.which(str(path))
    search = environment.variables.get("PATH") or os.defpath
    folders = [Path(one) for one in search.split(os.pathsep) if Path(one).is_absolute()]
    return next(filter(None, (shutil.which(str(one / name)) for one in folders)), None)


def ask_program(
    engine: str, settings: Settings, environment: Environment, instructions: str, text: str
) -> ModelReply:
    name = settings.summarizer_command[0] if engine == "command" else engine
    if not (program := find_program(name, environment)):
        raise ModelError(f"{name} is not installed, or cannot be run")
    variables = {k: v for k, v in environment.variables.items() if k not in _SESSION_VARIABLES}
    variables = (
        {"HOME": str(environment.home), "PATH": os.defpath} | variables | {MODEL_CALL_VARIABLE: "1"}
    )
    with TemporaryDirectory(prefix=MODEL_CALL_PREFIX, ignore_cleanup_errors=True) as name_of:
        folder, model = Path(name_of), settings.summarizer_model
        arguments: Sequence[str]
        if engine == "claude":
            arguments = _claude(model, instructions)
        elif engine == "codex":
            arguments = _codex(model, instructions, folder, environment)
        else:
            arguments, text = settings.summarizer_command[1:], f"{instructions}\n\n{text}"
        try:
            done = run_with_limits(
                [program, *arguments],
                text.encode(),
                variables,
                cwd=folder,
                timeout=settings.summarizer_timeout,
                max_bytes=MAX_REPLY_BYTES,
            )
        except OverflowError:
            raise ModelError("its reply was too long") from None
    reply = parse_engine_output(done.stdout.decode(errors="replace"))
    if done.returncode:
        said = (done.stderr.strip() or done.stdout.strip()).decode(errors="replace")
        last = said.rpartition("\n")[2]
        raise ModelError(f"it ended with status {done.returncode}{last and ': '}{last}")
    return reply


def _claude(model: str, instructions: str) -> list[str]:
    """With no tools, hooks, MCP servers or transcript."""
    options = ["-p", "--safe-mode", "--tools", "", "--no-session-persistence"]
    options += ["--model", model or "haiku", "--output-format", "json"]
    return [*options, "--system-prompt", " ".join(instructions.split())]


def _codex(model: str, instructions: str, folder: Path, environment: Environment) -> list[str]:
    """With no shell, hooks, MCP servers or transcript. To name a server that is not there fails."""
    (prompt := folder / "instructions.md").write_text(instructions, "utf-8")
    settings = [
        "agents.enabled=false",
        f"model_instructions_file={json.dumps(str(prompt), ensure_ascii=False)}",
    ]
    with suppress(BadInput, OSError, TypeError):
        home = environment.path_from_variable("CODEX_HOME") or environment.home / ".codex"
        servers = read_toml(home / "config.toml").get("mcp_servers", {})
        settings += [f"mcp_servers.{name}.enabled=false" for name in servers if "." not in name]
    options = ["exec", "--ephemeral", "--json", "--skip-git-repo-check", "-s", "read-only"]
    options += ["--disable", "hooks", "--disable", "shell_tool", *(["-m", model] if model else [])]
    return [*options, *(word for one in settings for word in ("-c", one)), "-"]


# Which way of reaching a model the settings choose, and whether it is there.


_CLIENTS = ("claude", "codex")
ENGINE_NAMES = ("auto", *_CLIENTS)


def configured_engine(settings: Settings) -> str:
    """`command`, `url`, `auto`, `claude` or `codex`; empty if there is no model."""
    if settings.summarizer_engine == "off":
        return ""
    chosen = (settings.summarizer_command and "command") or (settings.summarizer_url and "url")
    return chosen or settings.summarizer_engine


def find_installed_engine(environment: Environment, engine: str = "auto") -> str | None:
    """The client that would answer for one of `NAMES`."""
    wanted = (one for one in _CLIENTS if engine in (one, "auto"))
    return next((one for one in wanted if find_program(one, environment)), None)


def require_usable_engine(engine: str, settings: Settings, environment: Environment) -> None:
    if (used := configured_engine(settings._replace(summarizer_engine=engine))) != engine:
        raise BadInput(f"summarizer.{used} is set, and would be used instead. Unset it first.")
    if not find_installed_engine(environment, engine):
        raise NotFound(f"No program was found for the engine {engine}.")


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
        if MODEL_CALL_VARIABLE in environment.variables:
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
            return ask_program(self.engine, self._settings, self._environment, instructions, text)

        from backstory.llm.server import ask_server  # Slow to import.

        return ask_server(self._settings, self._environment, instructions, text)
