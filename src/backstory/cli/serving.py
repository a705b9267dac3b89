"""`mcp`, and `extension`, which only our extension for pi and omp runs."""

import json
import signal
import sys

import click

from backstory.base.errors import BadInput
from backstory.cli.shared import Shared, command, opened, print_json


def _given() -> object:
    try:
        return json.loads(sys.stdin.buffer.read().strip() or b"{}")
    except (ValueError, RecursionError) as error:
        raise BadInput(f"The arguments on stdin are not JSON: {error}.") from None


@command("mcp")
@click.option(
    "--tools",
    type=click.Choice(["default", "agendum", "pi"]),
    default="default",
    help="Ours; agendum's pm_* tools; or those of pi's extension.",
)
@click.option("--list", "only_list", is_flag=True, help="Print the tools as JSON, and exit.")
@click.option("--call", metavar="TOOL", help="Make one call, with JSON arguments on stdin.")
def mcp(shared: Shared, tools: str, only_list: bool, call: str | None) -> None:
    """Serve Backstory's tools to an agent, on stdio. `install` tells clients to run this.

    \b
    backstory mcp --tools agendum
    """
    from backstory.mcp.catalogue import OFFERS
    from backstory.mcp.toolset import Connection, call_tool

    offer, connection = OFFERS[tools], Connection(shared.project, shared.session)
    if only_list:
        declared = [one.declaration for one in offer.tools]
        print_json({"instructions": offer.instructions, "tools": declared})
    elif call:
        from backstory.base.terminal import anonymous_session

        connection.anonymous = anonymous_session()
        print_json(call_tool(offer.tools, call, _given(), connection, None))
    else:
        from backstory.mcp.server import serve

        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python would wait for stdin's thread.
        serve(offer, connection)


@command("extension", hidden=True)
@click.argument("request")
def extension(shared: Shared, request: str) -> None:
    """Answer one request of the extension for pi and omp, with JSON arguments on stdin."""
    from backstory.extension.requests import answer

    reply = answer(request, _given(), lambda project: opened(shared, project))
    if "said" in reply:
        reply["said"] = "\n".join([reply["said"], *dict.fromkeys(shared.remarks)])
    print_json(reply)
