"""Serving other programs: `ui` for a browser, `mcp` for agents, and `extension` for pi and omp."""

import json
import signal
import sys
import threading
from functools import partial

import click

from backstory.cli.shared import GlobalOptions, cli_command, open_backstory, print_json
from backstory.core.errors import BadInput


@cli_command("ui")
@click.option("--port", type=click.IntRange(0, 65_535), default=0, help="By default, a free one.")
@click.option("--no-open", is_flag=True, help="Only print the address.")
def ui(options: GlobalOptions, port: int, no_open: bool) -> None:
    """Search, the board, facts and the digest in your browser. It runs until you stop it.

    \b
    backstory ui --port 7341 --no-open
    """
    projects = open_backstory(options).projects  # A guest is refused here.
    current = projects.current()
    if options.project:
        projects.show()  # Raises if the project that was named does not exist.

    import webbrowser

    from backstory.web.app import WebServer

    with WebServer(port, current, options.session) as server:
        if options.json:
            print_json({"url": server.url, "port": server.port})
        else:
            click.echo(f"Backstory is at {server.url}")
            click.echo("Keep that address to yourself. Ctrl-C stops it.", err=True)
        if not no_open:  # In a thread, because a text browser does not return until it is closed.
            threading.Thread(target=webbrowser.open, args=[server.launch_url], daemon=True).start()
        server.run()


@cli_command("mcp")
@click.option(
    "--tools",
    type=click.Choice(["default", "agendum", "pi"]),
    default="default",
    help="Ours; agendum's pm_* tools; or those of pi's extension.",
)
@click.option("--list", "only_list", is_flag=True, help="Print the tools as JSON, and exit.")
@click.option("--call", metavar="TOOL", help="Make one call, with JSON arguments on stdin.")
def mcp(options: GlobalOptions, tools: str, only_list: bool, call: str | None) -> None:
    """Serve Backstory's tools to an agent, on stdio. `install` tells clients to run this.

    \b
    backstory mcp --tools agendum
    """
    from backstory.mcp.server import TOOL_SETS, serve_mcp
    from backstory.mcp.toolset import McpConnection, call_tool

    tool_set = TOOL_SETS[tools]
    connection = McpConnection(options.project, options.session)
    if only_list:
        declarations = [tool.declaration for tool in tool_set.tools]
        print_json({"instructions": tool_set.instructions, "tools": declarations})
    elif call:
        from backstory.core.terminal import terminal_session_id

        connection.anonymous_session = terminal_session_id()
        print_json(call_tool(tool_set.tools, call, _read_json_from_stdin(), connection, None))
    else:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python would wait for stdin's thread.
        serve_mcp(tool_set, connection)


@cli_command("extension", hidden=True)
@click.argument("request")
def extension(options: GlobalOptions, request: str) -> None:
    """Answer one request of the extension for pi and omp, with JSON arguments on stdin."""
    from backstory.hooks.pi import handle_extension_request

    open_project = partial(open_backstory, options)
    reply = handle_extension_request(request, _read_json_from_stdin(), open_project)
    if "said" in reply:
        reply["said"] = "\n".join([reply["said"], *dict.fromkeys(options.warnings)])
    print_json(reply)


def _read_json_from_stdin() -> object:
    """Parse stdin as JSON. Empty input is an empty object."""
    try:
        return json.loads(sys.stdin.buffer.read().strip() or b"{}")
    except (ValueError, RecursionError) as error:
        raise BadInput(f"The arguments on stdin are not JSON: {error}.") from None
