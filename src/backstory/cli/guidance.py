"""Commands whose help ends with examples, and groups that answer a slip with what was meant."""

import re
from collections.abc import Sequence

import click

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
        from backstory.cli.examples import described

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
