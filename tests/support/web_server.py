"""The real `backstory ui`, a small client for it, and a home with hostile text in every place."""

import json
import subprocess
from contextlib import closing, contextmanager
from html.parser import HTMLParser
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from support import BIN, PROBLEM, QUESTION, Home, Shop

HOSTILE = (
    """</textarea></title>"'><script>window.ran=1</script><img src=x onerror=window.ran=1>{{7*7}}"""
)
MARKDOWN = "**Bold** [go](javascript:window.ran=1) ![i](/pixel) &lt;b&gt;\n\n| a |\n|--:|\n| 1 |"


class Reply(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.status, self.headers = response.status, response.headers
        self.body, self.tags, self.text = response.read().decode(), [], ""
        self.feed(self.body)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self.text += " " * (tag == "dd")

    def handle_data(self, data):
        self.text += data

    def all(self, tag, **wanted):
        return [
            found for name, found in self.tags if name == tag and wanted.items() <= found.items()
        ]

    def links(self, start="/", **wanted):
        return [link["href"] for link in self.all("a", **wanted) if link["href"].startswith(start)]

    def value(self, name):
        return self.all("input", name=name)[0]["value"]


class Ui:
    def __init__(self, process):
        self.process = process
        self.url = json.loads(process.stdout.readline())["url"]
        self.port, self.origin = urlsplit(self.url).port, self.url.partition("/?")[0]
        self.welcome = self.ask("GET", self.url.removeprefix(self.origin))
        self.cookie = self.welcome.headers["Set-Cookie"].partition(";")[0]
        self.token = self.get("/facts").value("token")

    def ask(self, method, path, body=None, **headers):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            sent = {name: value for name, value in headers.items() if value is not None}
            connection.request(method, path.partition("#")[0], body, sent)
            return Reply(connection.getresponse())

    def get(self, path, status=200, **query):
        reply = self.ask("GET", path + f"?{urlencode(query)}" * bool(query), Cookie=self.cookie)
        assert reply.status == status, (path, reply.text)
        return reply

    def post(self, path, status=303, **form):
        """Post a form, and return the page that the change leads to."""
        body = urlencode({"token": self.token} | form)
        reply = self.ask("POST", path, body, Cookie=self.cookie, Origin=self.origin)
        assert reply.status == status, reply.text
        return self.get(reply.headers["Location"]) if status == 303 else reply

    def pages(self, path):
        while path:
            yield (page := self.get(path))
            path = next(iter(page.links(rel="next")), None)


@contextmanager
def serving(shop, *arguments):
    with shop.home.start(
        [BIN / "backstory", "ui", "--json", *(arguments or ["--no-open"])],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=shop.folder,
    ) as process:
        try:
            yield Ui(process)
        finally:
            process.terminate()
            rest = process.communicate(timeout=60)
    assert (process.returncode, *rest) == (0, b"", b"")


def hostile_shop(folder):
    shop = Shop(Home(folder / "Zoë Ünal"))

    def bad(place):
        return f"{place} {HOSTILE}"

    shop.commit("export.py")
    first = shop.tasks.add(
        bad("Title"), notes=bad("Notes"), criteria=[bad("Criterion")], files=[bad("File")]
    )
    shop.plans.add_step(first.id, bad("Step"))
    held = shop.tasks.add(bad("Dependant"), depends_on=[first.id])
    shop.tasks.block(held.id, bad("Reason"))
    talk, agent = shop.agent("worker")
    talk.branch = bad("Branch")
    talk.user(bad("Prompt"))
    agent.tasks.start(first.id)
    talk.command(f"make {bad('Command')}", f"error: {bad('Output')}\n" + "x\n" * 3000, code=2)
    talk.edit(shop.folder / "export.py", bad("Old"), bad("New")).command("pytest -q", "3 passed")
    agent.tasks.done(first.id, decisions=[bad("Decision on export.py")], force=True)
    talk.answer(f"{bad('Answer')}\n\n{MARKDOWN}")
    shop.talk("earlier", days=1).turn(PROBLEM, bad("Recalled"))
    shop.home.claude("elsewhere", cwd="/code/<i>site").turn("Tidy the site")
    shop.facts.remember(bad("Fact"), slug="bad", body=bad("Body"), tags=[bad("Tag")])
    for port in (5432, 6543):
        shop.facts.remember(bad(f"Staging listens on port {port}"), slug=f"port_{port}")
    shop.memory.consolidate()
    (shop.file.parent / "notes.md").write_text("Mine")
    (shop.file.parent / "notes.conflict-0123abcd.md").write_text(bad("Rival"))
    shop.commit("export.py", "changed")
    shop.memory.index()
    (remembered := shop.folder / ".remember").mkdir()
    (remembered / "today-2025-03-10.md").write_text("## 08:00 | main\nAn entry with no session.\n")
    assert shop.memory.import_from("ostinote", remembered).items
    assert shop.prompt(QUESTION)
    return shop
