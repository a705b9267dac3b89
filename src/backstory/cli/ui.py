"""`ui`."""

import threading

import click

from backstory.cli.shared import GlobalOptions, cli_command, open_backstory, print_json


@cli_command("ui")
@click.option("--port", type=click.IntRange(0, 65_535), default=0, help="By default, a free one.")
@click.option("--no-open", is_flag=True, help="Only print the address.")
def ui(shared: GlobalOptions, port: int, no_open: bool) -> None:
    """Search, the board, facts and the digest in your browser. It runs until you stop it.

    \b
    backstory ui --port 7341 --no-open
    """
    projects = open_backstory(shared).projects  # A guest is refused here.
    current = projects.current()
    if shared.project:
        projects.show()  # A name that was typed must exist.

    import webbrowser

    from backstory.web.server import WebServer

    with WebServer(port, current, shared.session) as server:
        if shared.json:
            print_json({"url": server.url, "port": server.port})
        else:
            click.echo(f"Backstory is at {server.url}")
            click.echo("Keep that address to yourself. Ctrl-C stops it.", err=True)
        if not no_open:  # A browser in the terminal does not return until it is closed.
            threading.Thread(target=webbrowser.open, args=[server.launch_url], daemon=True).start()
        server.run()
