"""The clients that Backstory can be installed in."""

from backstory.agents.registry import AGENT_TITLES, resolve_agent_name
from backstory.base.errors import BadInput, NotFound
from backstory.install import claude_and_codex, copilot, gemini_and_qwen, opencode, pi_and_omp
from backstory.install.editors import EDITOR_CLIENTS
from backstory.install.site import ClientSpec

CLIENTS: dict[str, ClientSpec] = {
    "claude-code": claude_and_codex.CLAUDE_CODE_CLIENT,
    "codex": claude_and_codex.CODEX_CLIENT,
    "gemini": gemini_and_qwen.GEMINI_CLIENT,
    "qwen": gemini_and_qwen.QWEN_CLIENT,
    "copilot-cli": copilot.COPILOT_CLIENT,
    "opencode": opencode.OPENCODE_CLIENT,
    "pi": pi_and_omp.PI_CLIENT,
    "omp": pi_and_omp.OMP_CLIENT,
    **EDITOR_CLIENTS,
}
_ALIASES = {
    "copilot-chat": "vscode",
    "vs-code": "vscode",
    "roo-code": "roo",
    "copilot": "copilot-cli",
}


def resolve_client_name(given: str) -> str:
    name = _ALIASES.get(plain := given.strip().lower(), plain)
    choices = f"The clients are {', '.join(CLIENTS)}."
    try:
        name = name if name in CLIENTS else resolve_agent_name(name)
    except NotFound:
        raise NotFound(f"Unknown client {given!r}. {choices}") from None
    if name not in CLIENTS:
        raise BadInput(
            f"{AGENT_TITLES[name]} has no installer, and its history is read without. {choices}"
        )
    return name
