"""The reply to our extension for pi and omp, which can also speak to the person."""

import json
import re

from backstory.agents import signs
from backstory.base import switch
from backstory.base.environment import Environment
from backstory.base.text import pluralize

_BUILDING = "Backstory's index is still building. Until it is done, less is recalled."


def build_pi_reply(environment: Environment, event: str, text: str) -> bytes:
    is_on, is_prompt = switch.is_switched_on(environment), event == "UserPromptSubmit"
    may_wonder = is_on and (is_prompt or event == "SessionStart")
    is_building = may_wonder and not signs.last_run_at(environment, signs.INDEX_MARKER)
    recalled, notice = _recall_line(text) if is_prompt else "", _BUILDING * is_building
    return json.dumps(
        {"on": is_on, "context": text, "recalled": recalled, "notice": notice}
    ).encode()


def _recall_line(text: str) -> str:
    lead = re.search(r"(?m)^\d{4}-\d\d-\d\d, [^,\n]+, project .*", text)
    _, _, known = text[: lead.start() if lead else None].partition("\nKnown facts:")
    facts = known.count("\n- ")
    parts = [pluralize(facts, "fact") * bool(facts), f"a session ({lead[0]})" if lead else ""]
    return f"Backstory recalled {' and '.join(filter(None, parts))}." if any(parts) else ""
