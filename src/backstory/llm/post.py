"""A program that posts one request to a model's server, and prints the reply's body.

Proxies and certificates follow from a process's environment. As a program of its own, this gets
the same environment and the same limits as every other model call.
"""

import json
import ssl
import sys
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2

from backstory.core.errors import ModelError
from backstory.llm.reply import MAX_REPLY_BYTES

_LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")


def _post(url: str, body: str, headers: dict[str, str]) -> bytes:
    """Send the request, and return the reply's body up to the size limit."""
    try:
        parts = urlsplit(url)
        path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        with httpx2.stream(
            "POST",
            parts._replace(path=f"{path}/chat/completions").geturl(),
            content=body,
            headers=headers,
            timeout=None,  # The caller ends this program.
            follow_redirects=False,  # The text and the key go only where the user said.
            proxy=_find_proxy(parts),
            trust_env=False,
            verify=ssl.create_default_context(),  # It honours SSL_CERT_FILE without trust_env.
        ) as response:
            if not response.is_success:  # Its body may quote the key.
                status = f"{response.status_code} {response.reason_phrase}"
                raise ModelError(f"its server answered {status}")
            return next(response.iter_raw(MAX_REPLY_BYTES), b"")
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


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(_post(**json.load(sys.stdin)))
    except ModelError as error:
        sys.exit(str(error))
