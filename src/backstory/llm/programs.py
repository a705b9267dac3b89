"""Models that are reached by running a program: `claude`, `codex`, or any command."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from backstory.base.environment import Environment
from backstory.base.errors import BadInput, ModelError
from backstory.base.processes import run_with_limits
from backstory.base.settings import Settings, read_toml
from backstory.llm import child
from backstory.llm.reply import ModelReply, parse_engine_output

MAX_REPLY_BYTES = 2_000_000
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
        {"HOME": str(environment.home), "PATH": os.defpath}
        | variables
        | {child.MODEL_CALL_VARIABLE: "1"}
    )
    with TemporaryDirectory(prefix=child.MODEL_CALL_PREFIX, ignore_cleanup_errors=True) as name_of:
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
