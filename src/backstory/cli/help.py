"""The table of commands, their examples, and the click classes that print help and suggestions.

The table is plain text, so the commands can be listed without importing any of them.
"""

import inspect
import re
from collections.abc import Sequence
from typing import NamedTuple

import click


class Entry(NamedTuple):
    """A top-level command's row in the table of commands."""

    location: str
    """The module in this package, and the command's variable there."""
    summary: str = ""
    """Its line in the list of commands. Empty for a hidden command."""


SECTIONS = {
    "Start here": {
        "setup": Entry("install.setup", "Find your agents, wire them up, index their history"),
        "search": Entry("history.search", "Search sessions, tasks, decisions and facts"),
        "status": Entry("tasks.status", "See where the work stands"),
        "next": Entry("tasks.next_task", "Claim a task, and get what is needed to start"),
        "remember": Entry("facts.remember", "Save a fact for every agent"),
        "help": Entry("root.show_help", "Explain a command, or list them all"),
    },
    "History": {
        "show": Entry("history.show", "Read a session, or anything else that search found"),
        "sessions": Entry("history.sessions", "List sessions, the latest first"),
        "digest": Entry("history.digest", "What was done lately, as a stand-up note"),
        "blame": Entry("answers.blame", "The sessions that changed a file, and why"),
        "fix": Entry("answers.fix", "What made an error go away before"),
        "how": Entry("answers.how", "How a command is really run here"),
        "stats": Entry("answers.stats", "Activity, and errors that keep coming back"),
        "resume": Entry("answers.resume", "Go back into a session"),
        "handoff": Entry("answers.handoff", "Pass a session's work to another agent"),
        "restore-edit": Entry("answers.restore_edit", "Get back text that an agent replaced"),
        "ui": Entry("serve.ui", "Browse history, the board and facts on a web page"),
    },
    "Tasks and plans": {
        "add": Entry("tasks.add", "Add a task"),
        "done": Entry("tasks.done", "Finish a task"),
        "block": Entry("tasks.block", "Say why a task cannot go on"),
        "task": Entry("tasks.task_group", "Show, edit, start, cancel, reopen or delete a task"),
        "board": Entry("tasks.board", "List the tasks"),
        "ingest": Entry("tasks.ingest", "Turn a plan, from a file or a session, into tasks"),
        "plan": Entry("tasks.plan", "Add a task with ordered steps"),
        "steps": Entry("tasks.list_steps", "List a task's steps"),
        "step": Entry("tasks.step_group", "Start, complete, block or add a step"),
        "cap": Entry("captures.cap_group", "Capture a decision, a note or a journal entry"),
        "capture": Entry("captures.capture_group"),
        "inbox": Entry("captures.inbox", "List the inbox, or what agents left unfinished"),
    },
    "Facts": {
        "fact": Entry("facts.fact_group", "List, edit and restore facts; see their history"),
        "observe": Entry("facts.observe", "Note something that may be a fact"),
        "profile": Entry("facts.profile", "Show the persona and the pinned facts"),
        "consolidate": Entry("review.consolidate", "Promote observations, and fold duplicates"),
        "review": Entry("review.review", "Settle facts that conflict or went stale"),
        "detect-contradictions": Entry(
            "review.detect_contradictions", "Have a model look for conflicts"
        ),
    },
    "Projects": {
        "projects": Entry("projects.projects", "List the projects"),
        "project": Entry("projects.project_group", "Create, rename, join or split a project"),
        "current-project": Entry(
            "projects.current_project", "Which project commands go to, and why"
        ),
        "use": Entry("projects.use", "Select a project for this session"),
        "orient": Entry("projects.orient", "Work out the project from a request"),
        "correct-project": Entry(
            "projects.correct_project", "Select the right project, and move tasks to it"
        ),
        "trust": Entry("projects.trust", "Use the .backstory/ of this repository"),
    },
    "What agents are told": {
        "brief": Entry("brief.brief", "Print what a new conversation is told"),
        "lessons": Entry("lessons.lessons_group", "See and settle what has been learned"),
        "why": Entry("brief.why", "See what was added to prompts, and why"),
        "backtest": Entry("brief.backtest", "Try recall on your past prompts"),
        "off": Entry("config.off", "Switch every integration off"),
        "on": Entry("config.on", "Switch them on again"),
    },
    "Your data": {
        "index": Entry("history.index", "Read new and changed transcripts"),
        "sources": Entry("history.sources", "See where transcripts are read from"),
        "save": Entry("history.save", "Put this session in the digest now"),
        "forget": Entry("forget.forget", "Erase sessions, or archive a fact"),
        "import": Entry("transfer.import_store", "Bring in another tool's memory"),
        "export": Entry("transfer.export_group", "Write out the board, a session or a backup"),
        "restore": Entry("transfer.restore", "Restore a backup"),
        "sync": Entry("transfer.sync", "Exchange tasks and facts with your other machines"),
        "missing": Entry("transfer.missing", "Bring back what a bad save or a reset has lost"),
        "merge-driver": Entry("transfer.merge_driver"),
    },
    "Installation": {
        "doctor": Entry("config.doctor", "Find out what is wrong"),
        "config": Entry("config.config_group", "Show and change the settings"),
        "install": Entry("install.install", "Wire Backstory into an agent or an editor"),
        "uninstall": Entry("install.uninstall", "Take it out again"),
        "completion": Entry("root.completion", "Tab completion for bash, zsh and fish"),
        "mcp": Entry("serve.mcp", "Serve the MCP tools on stdio"),
        "extension": Entry("serve.extension"),
        "demo": Entry("install.demo", "Watch it work, on invented data"),
    },
}

COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}

# The commands that `backstory --help` shows. `backstory help --all` shows every section.
EVERYDAY_SECTIONS = {
    "Start here": ["setup", "doctor"],
    "Look back": ["search", "show", "digest", "lessons"],
    "Work": ["status", "board", "add", "next", "done"],
    "Write down": ["remember", "cap"],
}

# The examples that end a command's `--help`, without `backstory NAME` in front. A command may
# instead have its examples as the last paragraph of its docstring.
EXAMPLES = {
    "setup": ["--dry-run", "--yes"],
    "status": ["", "--costs"],
    "help": ["--all", "task edit"],
    "task": ["show k3f9", "release k3f9"],
    "task cancel": ['k3f9 --reason "The gateway does this for us"'],
    "task delete": ["k3f9"],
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
    "cap delete": ["7d90"],
    "cap list": ["--type decision --tag storage"],
    "cap restore": ["7d90"],
    "cap supersede": ['7d90 "Use SQLite" --body "Only one service writes now"'],
    "lessons": ["", "--all"],
    "lessons confirm": ["5be1"],
    "lessons dismiss": ["5be1"],
    "lessons export": ["--dry-run", "--file CLAUDE.md"],
    "lessons reword": ['5be1 "Update the changelog with every change"'],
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
    "project join": ["ledger shop"],
    "project list": ["--tasks"],
    "project move": ["ledger k3f9"],
    "project rename": ["shop store"],
    "project show": ["ledger"],
    "project split": ["--name store"],
    "current-project": ["--json"],
    "trust": ["", "--revoke"],
    "off": [""],
    "on": [""],
    "index": [""],
    "sources": [""],
    "export": ["backup ~/backstory.zip"],
    "export backup": ["~/backstory.zip", "shop.zip --project shop"],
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

# The commands to suggest for words that people know from other programs.
_SYNONYMS = {
    "commands": ["help --all"],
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
    """Return the words after `backstory` that name the command, such as `task edit`.

    A command that many words lead to is named by its placeholder, as in `cap TYPE`.
    """
    if not context.parent:
        return ""
    name = context.command.name or ""
    word = name if name.isupper() else context.info_name
    return f"{full_command_name(context.parent)} {word}".strip()


def description_and_examples(name: str, docstring: str) -> tuple[str, list[str]]:
    """Return a command's description, and its examples from the docstring and from `EXAMPLES`."""
    text = inspect.cleandoc(docstring)
    description, _, last_paragraph = text.rpartition("\n\n\b\n")
    command = "cap note" if name == "cap TYPE" else name
    examples = [f"backstory {command} {rest}".rstrip() for rest in EXAMPLES.get(name, ())]
    if description and all("backstory " in line for line in last_paragraph.splitlines()):
        return description, [*last_paragraph.splitlines(), *examples]
    return text, examples


def closest_names(word: str, names: Sequence[str]) -> list[str]:
    """Return up to three names that start with `word`, or else the closest in spelling."""
    from difflib import get_close_matches

    word = word.lower()
    if word and (completions := [name for name in names if name.startswith(word)]):
        return completions[:3]
    if anagrams := [name for name in names if sorted(name) == sorted(word)]:
        return get_close_matches(word, anagrams, n=1, cutoff=0.5)
    return get_close_matches(word, names, n=1, cutoff=0.7)


class CommandWithExamples(click.Command):
    """A command whose help ends with examples, and whose usage errors give advice."""

    def get_help_option_names(self, ctx: click.Context) -> list[str]:
        """Return the help flags, without `-h` if the command takes unknown flags as its text."""
        return ["--help"] if ctx.ignore_unknown_options else ["-h", "--help"]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse the arguments, adding advice to the errors for three common mistakes."""
        has_text_with_dash = any(re.match(r"-[^=]* ", word) for word in args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if has_text_with_dash and isinstance(error, click.NoSuchOption):
                ctx.fail(f"{error.message} Put `--` before text that starts with a dash.")
            has_scope = any(parameter.name == "scope" for parameter in self.params)
            if has_scope and getattr(error, "option_name", "") == "--project":
                ctx.fail(f"{error.message} For the project that you are in, use `--scope project`.")
            has_arguments = any(isinstance(parameter, click.Argument) for parameter in self.params)
            if has_arguments and "unexpected extra argument" in error.message:
                ctx.fail(f"{error.message}. Put quotes around a name of several words.")
            raise

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the description, leaving the examples for the end."""
        description, _ = description_and_examples(full_command_name(ctx), self.help or "")
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(description)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the epilog, and then the examples."""
        super().format_epilog(ctx, formatter)
        _, examples = description_and_examples(full_command_name(ctx), self.help or "")
        if examples:
            with formatter.section("Examples"):
                formatter.write("".join(f"  {line}\n" for line in examples))


class SuggestingGroup(CommandWithExamples, click.Group):
    """A group that answers an unknown command with "Did you mean ...?"."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Find the command that the first argument names, or fail with suggestions."""
        word = args[0]
        if not (ctx.resilient_parsing or word.startswith("-") or self.get_command(ctx, word)):
            prefix = f"{full_command_name(ctx)} ".lstrip()
            names = _SYNONYMS.get(prefix + word)
            if not names:
                names = [prefix + name for name in self.suggest_commands(ctx, word)]
            guesses = " or ".join(f"`{ctx.find_root().info_name} {name}`" for name in names)
            hint = f" Did you mean {guesses}?" if guesses else ""
            ctx.fail(f"No such command {word!r}.{hint}")
        return super().resolve_command(ctx, args)

    def suggest_commands(self, context: click.Context, word: str) -> list[str]:
        """Return the commands of this group that `word` may be a mistake for."""
        return closest_names(word, self.list_commands(context))
