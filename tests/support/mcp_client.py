"""`backstory mcp` behind a bare pipe."""

import json
import subprocess
from contextlib import contextmanager

from support import BIN


class Pipe:
    """A client of the older protocol."""

    def __init__(self, process, roots):
        self.process, self.roots = process, roots
        hello = {"protocolVersion": "2025-06-18", "clientInfo": {"name": "test", "version": "1"}}
        self.hello = self.ask("initialize", **hello, capabilities={"roots": {}} if roots else {})
        self.send(method="notifications/initialized")

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def ask(self, method, **params):
        self.send(id=1, method=method, params=params)
        while "method" in (reply := json.loads(self.process.stdout.readline())):
            self.send(id=reply["id"], result={"roots": [{"uri": self.roots.as_uri()}]})
        return reply["result"]

    def result(self, tool, meta, arguments, is_error):
        result = self.ask("tools/call", name=tool, arguments=arguments, _meta=meta or {})
        (text,) = (block["text"] for block in result["content"])
        assert result.get("isError", False) == is_error, text
        assert len(text.encode()) <= 4_000 or "next" in (tool[3:], arguments.get("action"))
        return text

    def __call__(self, tool, meta=None, **arguments):
        return self.result(tool, meta, arguments, False)

    def fails(self, tool, **arguments):
        return self.result(tool, None, arguments, True)


@contextmanager
def served(shop, *options, cwd=None, roots=None):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    command = [BIN / "backstory", "mcp", *options]
    with shop.home.start(command, cwd or shop.folder, **pipes) as process:
        yield Pipe(process, roots)
        process.stdin.close()
        assert process.wait(30) == 0
