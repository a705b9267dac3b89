"""Every command, where it is written, and its line in `--help`. Listing them imports none."""

import inspect
import re
from collections.abc import Sequence
from typing import NamedTuple

import click


class Listed(NamedTuple):
    module: str
    line: str = ""
    """Empty for a command that `--help` leaves out."""


SECTIONS = {
    "Start here": {
        "setup": Listed("install", "Find your agents, wire them up, index their history"),
        "search": Listed("search", "Search sessions, tasks, decisions and facts"),
        "status": Listed("board", "See where the work stands"),
        "next": Listed("tasks", "Claim a task, and get what is needed to start"),
        "remember": Listed("remember", "Save a fact for every agent"),
    },
    "History": {
        "show": Listed("search", "Read a session, or anything else that search found"),
        "sessions": Listed("search", "List sessions, the latest first"),
        "digest": Listed("brief", "What was done lately, as a stand-up note"),
        "blame": Listed("answers", "The sessions that changed a file, and why"),
        "fix": Listed("answers", "What made an error go away before"),
        "how": Listed("answers", "How a command is really run here"),
        "stats": Listed("answers", "Activity, and errors that keep coming back"),
        "resume": Listed("answers", "Go back into a session"),
        "handoff": Listed("answers", "Pass a session's work to another agent"),
        "restore-edit": Listed("answers", "Get back text that an agent replaced"),
        "ui": Listed("install", "Browse history, the board and facts on a web page"),
    },
    "Tasks and plans": {
        "add": Listed("tasks", "Add a task"),
        "done": Listed("tasks", "Finish a task"),
        "block": Listed("tasks", "Say why a task cannot go on"),
        "task": Listed("tasks", "Show, edit, start, release, cancel or reopen a task"),
        "board": Listed("board", "List the tasks"),
        "ingest": Listed("board", "Turn a Markdown plan into tasks"),
        "plan": Listed("board", "Add a task with ordered steps"),
        "steps": Listed("board", "List a task's steps"),
        "step": Listed("board", "Start, complete, block or add a step"),
        "cap": Listed("cap", "Capture a decision, a note or a journal entry"),
        "capture": Listed("cap"),
        "inbox": Listed("cap", "List the inbox, or what agents left unfinished"),
    },
    "Facts": {
        "fact": Listed("fact", "List, edit and restore facts; see their history"),
        "observe": Listed("remember", "Note something that may be a fact"),
        "profile": Listed("remember", "Show the persona and the pinned facts"),
        "consolidate": Listed("remember", "Promote observations, and fold duplicates"),
        "review": Listed("remember", "Settle facts that conflict or went stale"),
        "detect-contradictions": Listed("remember", "Have a model look for conflicts"),
    },
    "Projects": {
        "projects": Listed("project", "List the projects"),
        "project": Listed("project", "Create, show, rename or delete a project"),
        "current-project": Listed("project", "Which project commands go to, and why"),
        "use": Listed("project", "Select a project for this session"),
        "orient": Listed("project", "Work out the project from a request"),
        "correct-project": Listed("project", "Select the right project, and move tasks to it"),
        "trust": Listed("project", "Use the .backstory/ of this repository"),
    },
    "What agents are told": {
        "brief": Listed("brief", "Print what a new conversation is told"),
        "why": Listed("brief", "See what was added to prompts, and why"),
        "backtest": Listed("brief", "Try recall on your past prompts"),
        "off": Listed("config", "Switch every integration off"),
        "on": Listed("config", "Switch them on again"),
    },
    "Your data": {
        "index": Listed("search", "Read new and changed transcripts"),
        "sources": Listed("search", "See where transcripts are read from"),
        "save": Listed("brief", "Put this session in the digest now"),
        "forget": Listed("forget", "Erase sessions, or archive a fact"),
        "import": Listed("export", "Bring in another tool's memory"),
        "export": Listed("export", "Write out the board, a session or a backup"),
        "restore": Listed("export", "Restore a backup"),
        "sync": Listed("export", "Exchange tasks and facts with your other machines"),
        "merge-driver": Listed("export"),
    },
    "Installation": {
        "doctor": Listed("config", "Find out what is wrong"),
        "config": Listed("config", "Show and change the settings"),
        "install": Listed("install", "Wire Backstory into an agent or an editor"),
        "uninstall": Listed("install", "Take it out again"),
        "completion": Listed("install", "Tab completion for bash, zsh and fish"),
        "mcp": Listed("install", "Serve the MCP tools on stdio"),
        "extension": Listed("install"),
        "demo": Listed("install", "Watch it work, on invented data"),
    },
}

COMMANDS = {name: one for section in SECTIONS.values() for name, one in section.items()}


# The examples that end a command's `--help`, and its entry in the manual.


# What follows `backstory NAME`. A command's docstring may hold its own instead, as a last
# paragraph.
EXAMPLES = {
    "setup": ["--dry-run", "--yes"],
    "status": ["", "--costs"],
    "task": ["show k3f9", "release k3f9"],
    "task cancel": ['k3f9 --reason "The gateway does this for us"'],
    "task release": ["k3f9"],
    "task reopen": ['k3f9 --reason "It still fails on refunds"'],
    "task show": ['"Export invoices"'],
    "task start": ["k3f9"],
    "task unblock": ["k3f9"],
    "step": ['start "Ship authentication"', "complete"],
    "step add": ['k3f9 "Write the migration" --after Analyze'],
    "step block": ['k3f9 Verify "Staging is down"'],
    "step cancel": ['k3f9 Analyze --reason "The design is settled"'],
    "step complete": ['k3f9 Verify --verification "The login tests pass"'],
    "step reopen": ["k3f9 Verify"],
    "step start": ["k3f9 Implement"],
    "cap TYPE": ['"Ask Ops before changing the schema" --tag storage'],
    "cap archive": ["7d90"],
    "cap list": ["--type decision --tag storage"],
    "cap restore": ["7d90"],
    "cap supersede": ['7d90 "Use SQLite" --body "Only one service writes now"'],
    "fact": ["list --scope project", "show staging_port"],
    "fact commit": ['-m "Tidy the deploy notes"'],
    "fact diff": ["staging_port"],
    "fact list": ["--pinned", "--scope project --tag deploy"],
    "fact log": ["staging_port --limit 5"],
    "fact show": ["staging_port"],
    "fact timeline": ["--as-of 2026-03-31"],
    "projects": ["--tasks"],
    "project": ["show", "rename shop store"],
    "project alias": ["ledger ~/code/ledger-fork"],
    "project create": ['ledger --description "Invoices and payouts"'],
    "project delete": ["ledger"],
    "project list": ["--tasks"],
    "project rename": ["shop store"],
    "project show": ["ledger"],
    "current-project": ["--json"],
    "trust": ["", "--revoke"],
    "off": [""],
    "on": [""],
    "index": [""],
    "sources": [""],
    "export": ["backup ~/backstory.zip"],
    "export backup": ["~/backstory.zip"],
    "export board": ["docs/tasks"],
    "export session": ["codex:01a2ab9d --format html -o session.html"],
    "restore": ["~/backstory.zip --dry-run"],
    "doctor": ["", "--live"],
    "config get": ["recall.threshold"],
    "config set": ["timezone Europe/Paris"],
    "config show": ["--json"],
    "config unset": ["timezone"],
    "uninstall": ["", "codex --dry-run"],
    "completion": ["fish > ~/.config/fish/completions/backstory.fish"],
    "demo": [""],
}
_STAND_INS = {"cap TYPE": "cap note"}


def described(name: str, help: str) -> tuple[str, list[str]]:
    """The description of a command such as `task edit`, and its examples."""
    text = inspect.cleandoc(help)
    before, _, last = text.rpartition("\n\n\b\n")
    typed = _STAND_INS.get(name, name)
    listed = [f"backstory {typed} {rest}".rstrip() for rest in EXAMPLES.get(name, ())]
    if before and all("backstory " in line for line in last.splitlines()):
        return before, [*last.splitlines(), *listed]
    return text, listed


# Commands whose help ends with examples, and groups that answer a slip with what was meant.


# Words that other programs have taught people.
_HABITS = {
    "help": ["--help"],
    "version": ["--version"],
    "init": ["setup"],
    "find": ["search"],
    "grep": ["search"],
    "recall": ["search"],
    "list": ["board", "sessions", "fact list"],
    "ls": ["board", "sessions", "fact list"],
    "tasks": ["board"],
    "facts": ["fact list"],
    "edit": ["task edit", "fact edit"],
    "note": ["cap note"],
    "web": ["ui"],
    "task list": ["board"],
    "task ls": ["board"],
    "task delete": ["task cancel"],
    "task remove": ["task cancel"],
    "step list": ["steps"],
    "step done": ["step complete"],
    "config list": ["config show"],
    "fact add": ["remember"],
    "fact forget": ["forget"],
    "fact delete": ["forget"],
    "fact remove": ["forget"],
    "project add": ["project create"],
    "project remove": ["project delete"],
}


def full_command_name(context: click.Context) -> str:
    """Such as `task edit`. A command that any word reaches has a placeholder, as in `cap TYPE`."""
    own = context.command.name or ""
    word = own if own.isupper() else context.info_name
    return f"{full_command_name(context.parent)} {word}".strip() if context.parent else ""


class CommandWithExamples(click.Command):
    def get_help_option_names(self, ctx: click.Context) -> list[str]:
        """Where flags are taken as words to look for, `-h` is one of them."""
        return ["--help"] if ctx.ignore_unknown_options else ["-h", "--help"]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_prose = any(re.match(r"-[^=]* ", word) for word in args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if is_prose and isinstance(error, click.NoSuchOption):
                ctx.fail(f"{error.message} Put `--` before text that starts with a dash.")
            has_scope = any(one.name == "scope" for one in self.params)
            if has_scope and getattr(error, "option_name", "") == "--project":
                ctx.fail(f"{error.message} For the project that you are in, use `--scope project`.")
            has_arguments = any(isinstance(one, click.Argument) for one in self.params)
            if has_arguments and "unexpected extra argument" in error.message:
                ctx.fail(f"{error.message}. Put quotes around a name of several words.")
            raise

    def help_and_examples(self, context: click.Context) -> tuple[str, list[str]]:

        return described(full_command_name(context), self.help or "")

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(self.help_and_examples(ctx)[0])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_epilog(ctx, formatter)
        if examples := self.help_and_examples(ctx)[1]:
            with formatter.section("Examples"):
                formatter.write("".join(f"  {line}\n" for line in examples))


class SuggestingGroup(CommandWithExamples, click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        word = args[0]
        if not (ctx.resilient_parsing or word.startswith("-") or self.get_command(ctx, word)):
            within = f"{full_command_name(ctx)} ".lstrip()
            names = _HABITS.get(within + word) or [
                within + one for one in self.suggest_commands(ctx, word)
            ]
            meant = " or ".join(f"`{ctx.find_root().info_name} {one}`" for one in names)
            ctx.fail(f"No such command {word!r}." + (f" Did you mean {meant}?" if meant else ""))
        return super().resolve_command(ctx, args)

    def suggest_commands(self, context: click.Context, word: str) -> list[str]:
        return closest_names(word, self.list_commands(context))


def closest_names(word: str, names: Sequence[str]) -> list[str]:
    """The names that begin so, else the closest in spelling."""
    from difflib import get_close_matches

    word = word.lower()
    begun = [name for name in names if name.startswith(word)] if word else []
    swapped = [name for name in names if sorted(name) == sorted(word)]
    return begun[:3] or get_close_matches(word, swapped or names, 1, 0.5 if swapped else 0.7)
