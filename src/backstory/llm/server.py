"""Call a model on an OpenAI-compatible server."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from backstory.core.detach import python_command
from backstory.core.errors import ModelError
from backstory.core.paths import Environment
from backstory.core.process import run_with_limits
from backstory.core.settings import Settings
from backstory.llm.reply import MAX_REPLY_BYTES, ModelReply, build_reply
from backstory.llm.variables import make_model_environment


def ask_server(
    settings: Settings, environment: Environment, instructions: str, text: str, folder: Path
) -> ModelReply:
    """Request a chat completion from `summarizer.url`, or raise `ModelError` or `TimeoutError`."""
    variables = dict(make_model_environment(settings, environment).variables)
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
    if variable := settings.summarizer_key_variable:
        key = variables.get(variable, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            raise ModelError(f"{variable}, which should hold its key, is not set")
        headers["Authorization"] = f"Bearer {key}"
    messages = [{"role": "system", "content": instructions}, {"role": "user", "content": text}]
    body = json.dumps({"model": settings.summarizer_model, "messages": messages})
    result = run_with_limits(
        python_command("backstory.llm.post"),
        json.dumps({"url": settings.summarizer_url, "body": body, "headers": headers}).encode(),
        variables | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        cwd=folder,
        timeout=settings.summarizer_timeout,
        max_bytes=MAX_REPLY_BYTES,
    )
    if result.returncode:
        last_line = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ModelError(last_line or f"the request ended with status {result.returncode}")
    try:
        return _parse_completion(json.loads(result.stdout))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ModelError("its reply was not a chat completion") from None


def _parse_completion(completion: dict[str, Any]) -> ModelReply:
    """Turn a chat completion into a reply, whose text is empty if it was cut off or filtered."""
    choice = completion["choices"][0]
    is_whole = choice.get("finish_reason") not in ("length", "content_filter")
    text = choice["message"]["content"] if is_whole else ""
    return build_reply(text, completion.get("usage"), ("prompt_tokens",), "completion_tokens")
