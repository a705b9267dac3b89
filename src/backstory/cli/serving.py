"""`mcp`, and `extension`, which only our extension for pi and omp runs."""

import json
import signal
import sys

import click

from backstory.base.errors import BadInput
from backstory.cli.shared import GlobalOptions, cli_command, open_backstory, print_json


def _given() -> object:
    try:
        return json.loads(sys.stdin.buffer.read().strip() or b"{}")
    except (ValueError, RecursionError) as error:
        raise BadInput(f"The arguments on stdin are not JSON: {error}.") from None


@cli_command("mcp")
@click.option(
    "--tools",
    type=click.Choice(["default", "agendum", "pi"]),
    default="default",
    help="Ours; agendum's pm_* tools; or those of pi's extension.",
)
@click.option("--list", "only_list", is_flag=True, help="Print the tools as JSON, and exit.")
@click.option("--call", metavar="TOOL", help="Make one call, with JSON arguments on stdin.")
def mcp(shared: GlobalOptions, tools: str, only_list: bool, call: str | None) -> None:
    """Serve Backstory's tools to an agent, on stdio. `install` tells clients to run this.

    \b
    backstory mcp --tools agendum
    """
    from backstory.mcp.catalogue import TOOL_SETS
    from backstory.mcp.toolset import McpConnection, call_tool

    offer, connection = TOOL_SETS[tools], McpConnection(shared.project, shared.session)
    if only_list:
        declared = [one.declaration for one in offer.tools]
        print_json({"instructions": offer.instructions, "tools": declared})
    elif call:
        from backstory.base.terminal import terminal_session_id

        connection.anonymous_session = terminal_session_id()
        print_json(call_tool(offer.tools, call, _given(), connection, None))
    else:
        from backstory.mcp.server import serve_mcp

        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python would wait for stdin's thread.
        serve_mcp(offer, connection)


@cli_command("extension", hidden=True)
@click.argument("request")
def extension(shared: GlobalOptions, request: str) -> None:
    """Answer one request of the extension for pi and omp, with JSON arguments on stdin."""
    from backstory.extension.requests import handle_extension_request

    reply = handle_extension_request(
        request, _given(), lambda project: open_backstory(shared, project)
    )
    if "said" in reply:
        reply["said"] = "\n".join([reply["said"], *dict.fromkeys(shared.warnings)])
    print_json(reply)
