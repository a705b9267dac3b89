"""A program that stands in for a model: it logs each request, and answers as it has been told."""

import json
import sys
from datetime import UTC, datetime, timedelta

from backstory import Backstory

from support.transcripts import FIX, PROBLEM

_PROGRAM = """
import json, pathlib, sys
folder = pathlib.Path(sys.argv[1])
request = sys.stdin.buffer.read().decode()
with (folder / "requests").open("a") as log:
    print(json.dumps(request), file=log)
exec((folder / "behaviour").read_text())
"""


def waiting_summary(home, folder):
    """Leave a finished session in a project, whose summary waits for the next background job."""
    now = datetime.now(UTC)
    for hours, request in ((3, "Paint the wall"), (1, PROBLEM)):
        start = now - timedelta(hours=hours)
        home.claude(cwd=folder, start=start).turn(request, FIX)
        # The first index is the install, and what came before it is not sent.
        later = start + timedelta(minutes=30)
        Backstory.open(home=home.path, clock=lambda later=later: later).index()


class FakeModel:
    def __init__(self, home):
        self.home, self.folder = home, home.path.parent / "model"
        self.folder.mkdir()
        (self.folder / "requests").touch()
        self.command = [sys.executable, "-S", "-c", _PROGRAM, str(self.folder)]
        self.says({"verdicts": [], "observations": []})
        self.configure()

    def configure(self, more=""):
        self.home.configure(f"[summarizer]\ncommand = {json.dumps(self.command)}\n{more}")

    def does(self, code):
        (self.folder / "behaviour").write_text(code)

    def says(self, reply):
        self.does(f"print({reply if isinstance(reply, str) else json.dumps(reply)!a})")

    def judges(self, relation="conflict", current="b", confidence=0.95):
        verdict = {"relation": relation, "current": current, "confidence": confidence}
        self.says({"verdicts": [verdict | {"pair": n, "reason": "So."} for n in range(1, 16)]})

    @property
    def requests(self):
        return [json.loads(line) for line in (self.folder / "requests").read_text().splitlines()]
