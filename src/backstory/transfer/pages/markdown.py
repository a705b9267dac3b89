"""Text that stays text in CommonMark, and in GitHub's dialect of it."""

import re

# An underscore within a word starts no emphasis, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>&|~#$]|(?<![^\W_])_|_(?![^\W_])")
_OPENS_BLOCK = re.compile(r"^(\d+(?=[.)])|(?=[-+=:]))")


def escape_markdown_line(text: str) -> str:
    """On one line."""
    return _OPENS_BLOCK.sub(r"\1\\", _MARKUP.sub(r"\\\g<0>", " ".join(text.split())))


def escape_markdown_text(text: str, indent: str = "") -> str:
    """With its line breaks. `indent` goes before each line but the first, as in a list's item."""
    if re.search(r"(?m)^[ \t]+\S", text):  # Only a fence keeps indentation.
        lines = make_code_block(text).split("\n")
    else:
        paragraphs = (
            map(escape_markdown_line, one.splitlines())
            for one in re.split(r"\n\s*\n", text.strip())
        )
        lines = "\n\n".join("  \n".join(one) for one in paragraphs).split("\n")
    return "\n".join([lines[0], *(line and indent + line for line in lines[1:])])


def make_code_block(text: str, language: str = "text") -> str:
    """The fence is longer than any run of backticks in the text."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    body = re.sub(r"\r\n?", "\n", text).strip("\n")
    return f"{fence}{language}\n{body}\n{fence}"
