"""Lists that come as one string."""

import re


def split_names(text: str) -> list[str]:
    return [name for one in re.split(r"[,\n]", text) if (name := one.strip())]


def split_list_lines(text: str) -> list[str]:
    """Less their bullets."""
    return [
        line
        for one in text.splitlines()
        if (line := re.sub(r"^(?:[-*]|\d+[.)]) +", "", one.strip()))
    ]


def split_sentences(text: str) -> list[str]:
    """A comma parts two only before a capital or without a space, so that prose stays whole."""
    if len(found := split_list_lines(text)) != 1:
        return found
    parts = [one.strip() for one in re.split(r", +(?=[A-Z])|(?<!\d),(?=\S)", found[0])]
    is_one_list = re.match(r"\S+(?: \S+)? (?:and|or) ", parts[-1])
    return (
        parts
        if (all(" " in one for one in parts) and not is_one_list) or " " not in text
        else found
    )
