"""Call a model on an OpenAI-compatible server."""

import json
import ssl
from concurrent.futures import Future
from threading import Thread
from typing import Any
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2

from backstory.core.errors import ModelError
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.llm.reply import MAX_REPLY_BYTES, ModelReply, build_reply

_LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")


def ask_server(
    settings: Settings, environment: Environment, instructions: str, text: str
) -> ModelReply:
    """Request a chat completion from `summarizer.url`, or raise `ModelError` or `TimeoutError`."""
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
    if variable := settings.summarizer_key_variable:
        key = environment.variables.get(variable, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            raise ModelError(f"{variable}, which should hold its key, is not set")
        headers["Authorization"] = f"Bearer {key}"
    messages = [{"role": "system", "content": instructions}, {"role": "user", "content": text}]
    body = json.dumps({"model": settings.summarizer_model, "messages": messages}).encode()
    answer: Future[bytes] = Future()

    def post() -> None:
        try:
            answer.set_result(_post(settings, body, headers))
        except BaseException as error:
            answer.set_exception(error)

    # A socket's timeout starts again with every byte, so a thread is needed to limit the total.
    Thread(target=post, daemon=True).start()
    try:
        return _parse_completion(json.loads(answer.result(settings.summarizer_timeout)))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ModelError("its reply was not a chat completion") from None


def _post(settings: Settings, body: bytes, headers: dict[str, str]) -> bytes:
    """Send the request, and return the reply's body up to the size limit."""
    try:
        parts = urlsplit(settings.summarizer_url)
        path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        with httpx2.stream(
            "POST",
            parts._replace(path=f"{path}/chat/completions").geturl(),
            content=body,
            headers=headers,
            timeout=settings.summarizer_timeout,
            follow_redirects=False,  # The text and the key go only where the user said.
            proxy=_find_proxy(parts),
            trust_env=False,
            verify=ssl.create_default_context(),  # It honours SSL_CERT_FILE without trust_env.
        ) as response:
            if not response.is_success:  # Its body may quote the key.
                status = f"{response.status_code} {response.reason_phrase}"
                raise ModelError(f"its server answered {status}")
            return next(response.iter_raw(MAX_REPLY_BYTES), b"")
    except httpx2.TimeoutException:
        raise TimeoutError from None
    except (httpx2.NetworkError, httpx2.ProxyError) as error:
        raise ModelError(f"its server cannot be reached: {error}") from None
    except ImportError:
        raise ModelError("its server cannot be reached through a SOCKS proxy") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError):
        raise ModelError("summarizer.url does not lead to an HTTP server") from None


def _find_proxy(url: SplitResult) -> str | None:
    """Return the system's proxy for this URL. A server on this machine never has one.

    Left to itself, httpx2 would also take ALL_PROXY, and fail if that is a SOCKS proxy.
    """
    if url.hostname in _LOCAL_HOSTS or proxy_bypass(url.netloc):
        return None
    proxy = getproxies().get(url.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _parse_completion(completion: dict[str, Any]) -> ModelReply:
    """Turn a chat completion into a reply, whose text is empty if it was cut off or filtered."""
    choice = completion["choices"][0]
    is_whole = choice.get("finish_reason") not in ("length", "content_filter")
    text = choice["message"]["content"] if is_whole else ""
    return build_reply(text, completion.get("usage"), ("prompt_tokens",), "completion_tokens")
