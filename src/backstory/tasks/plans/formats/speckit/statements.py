"""Read what one line of prose says about order.

A clause has a subject, and each word of order in it relates the subject to the names after that
word. Names that no such word accounts for make an `UNCLEAR` statement, so none is passed over.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from backstory.tasks.plans.formats.speckit.phases import Named, NameFinder


class Relation(Enum):
    """What a statement says of its subject and the others that it names."""

    WAITS = auto()
    """The subject depends on them, and on nothing else that goes unsaid."""
    FOLLOWS = auto()
    """The subject comes after them, and perhaps after more."""
    ARROW = auto()
    """Like `WAITS`, but by an arrow or a loose word, which cannot overrule the file's order."""
    BESIDE = auto()
    """They need not wait for each other."""
    INDEPENDENT = auto()
    """The subject does not wait for them, or for anything if none is named. They may for it."""
    UNCLEAR = auto()


FREEING = (Relation.BESIDE, Relation.INDEPENDENT)


class Statement(NamedTuple):
    """One relation that a line states."""

    relation: Relation
    subject: Named
    others: Named


_MAX_LINE_LENGTH = 3_000
_DEPEND = r"d[eé]pend\w*|deps|blocked by|requires?|prerequisites?|needs?|rel(?:y|ies)|waits? for"
_WORDS = {
    "advice": r"\b(?:may|might|optional(?:ly)?|ideally|recommended|suggested|best|benefits?|soft"
    r"|prefer\w*|(?:test|verifi|demo)\w* independently|independent(?:ly)? (?:test|func|veri|demo))"
    r"|推奨|建[议議]|권장",
    "free": r"\b(?:(?:no|without)(?: \w+){0,2} (?:dependenc|deps|prerequisite|blocker)\w*"
    r"|(?:not|n't|never) (?:\w+ )?(?:depend\w*|requires?|needs?|block\w*)|independent"
    r"|(?:start|begin)s? (?:immediately|any ?time))\b"
    r"|[无無不]\w{0,2}依[赖賴存]?|依存なし|의존성 없음|[独獨]立(?!\w?[测測验驗])",
    "beside": r"\b(?:parallel\w*|paralel\w*|concurrent\w*|simultaneous\w*|alongside|any order"
    r"|(?:run|proceed|start|done|implement\w*|developed|built|worked on) independently)\b"
    r"|[与與](?=.{1,40}[并並平]行)|[∥‖]|\|\||[并並平][行列]|병렬",
    "before": r"\b(?:blocks?|unblocks?|before|precedes?|enables?|bloque\w+"
    r"|(?:required|needed|used|prerequisite|foundation) (?:for|by))\b|阻塞|ブロック",
    "waits": rf"\b(?:{_DEPEND}|after|once|follows?|builds? (?:up)?on|extends?|(?:re)?uses?"
    r"|ap[oó]s|despu[eé]s|requer|requiere)\b|依[赖賴存]|相依|需要",
    # In these languages the word comes after the names.
    "awaited": r"(?:完了|完成之?)[后後]|완료 후|이후|에 의존",
    "in_row": r"\bsequential\w*",
}
_WORD = re.compile("(?i)" + "|".join(f"(?P<{kind}>{words})" for kind, words in _WORDS.items()))
_SURE_WORD = re.compile(r"(?i)depends?|blocked by|requires?|blocks?|依[赖賴存]")
_SENTENCE_END = re.compile(r"[;；。]|\. | [—–-]+ (?!T?\d)|，|,? (?:but|while|though|however|so) ")
_ARROW = re.compile(r"→|(?<![<-])-+>|=>")
_REMARK = re.compile(r"[(（\[]([^()（）\[\]]*)[)）\]]|(?:←|<-+) ([^→←<]*)")
_LEADING_CONDITION = re.compile(r"(?i)\W*((?:after|once) (?:[^:]+(?=:)|[^,]+))[:,](.+)")
_ALTERNATIVE = re.compile(
    r"(?i)^\W*(?:or\b|或)|\b(?:if|when) (?:\w+ ){0,2}(?:solo|one|single|alone)\b"
)
_CHOICE = re.compile(r"(?i)parallel\W+or\b|\bor (?:in )?parallel")
_ABOUT_PARTS = re.compile(r"(?i)\[P\]|\b(?:within|tests?|models?|tasks)\b")


def has_word_of_order(text: str) -> bool:
    """Return whether a text has a word such as "after" or "parallel"."""
    return bool(_WORD.search(text) or _ARROW.search(text))


def find_subject(text: str, finder: NameFinder) -> Named:
    """Return what a text names before its first colon or word of order."""
    head = re.split("[:：]| [—–-] ", _split_remarks(text)[0])[0]
    return finder.find(_WORD.split(head, maxsplit=1)[0])


def read_statements(text: str, subject: Named, finder: NameFinder) -> Iterator[Statement]:
    """Yield what a line states. It is about `subject`, unless it starts with another."""
    if len(text) > _MAX_LINE_LENGTH:
        yield Statement(Relation.UNCLEAR, Named(), Named())
        return
    if _ALTERNATIVE.match(text):  # "Or in order of priority" is advice.
        return
    label, *rest = re.split("[:：]", text, maxsplit=1)
    if rest and not has_word_of_order(label) and (named := finder.find(label)):
        subject = named
        text = rest[0] if not _ARROW.search(rest[0]) else text
    text, remarks = _hide_remarks(text)
    for sentence in _SENTENCE_END.split(text):
        if _ALTERNATIVE.search(sentence):
            continue
        nodes = [_restore_remarks(node, remarks) for node in _ARROW.split(sentence)]
        if len(nodes) > 1 and not _CHOICE.search(sentence):
            yield from _read_chain(nodes, subject, finder)
        else:
            yield from _read_clause(nodes[0], subject, finder)
            subject = subject or find_subject(nodes[0], finder)


def _read_chain(nodes: list[str], subject: Named, finder: NameFinder) -> Iterator[Statement]:
    """Yield the statements of "A → B → C", and of the remarks on each."""
    if any(word.lastgroup == "advice" for word in _WORD.finditer(_split_remarks(nodes[0])[0])):
        return
    previous = Named()
    for node in nodes:
        plain = _split_remarks(node)[0]
        # In "US1: T005", the arrow leaves from the task.
        head = Named() if has_word_of_order(plain) else finder.find(plain.rpartition(":")[2])
        if not head or head.is_vague:
            head = find_subject(node, finder) or head
        if has_word_of_order(node):
            yield from _read_clause(node, head or previous or subject, finder)
        if head and previous:
            yield Statement(Relation.ARROW, head, previous)
        previous = head or previous


def _read_clause(text: str, subject: Named, finder: NameFinder) -> Iterator[Statement]:
    """Yield the statements of a clause, and of its remarks in brackets."""
    text, remarks = _split_remarks(text)
    if condition := _LEADING_CONDITION.match(text):
        text = f"{condition[2]} {condition[1]}"
    words = list(_WORD.finditer(text))
    own = finder.find(text[: words[0].start()] if words else text)
    if words and words[0].lastgroup == "awaited":
        yield Statement(Relation.WAITS, subject, own)
    elif own and subject and not words:
        if not (own.is_vague or subject.includes(own)):
            yield Statement(Relation.UNCLEAR, subject, own)
    elif own and own.is_vague and subject:  # Words do not replace a subject that has numbers.
        subject = replace(subject, is_vague=subject.is_vague or len(subject.phases) > 1)
    elif own:
        subject = own
        if not words and len(own.phases) > 1 and not own.is_vague:
            yield Statement(Relation.UNCLEAR, own, own)
    ends = [word.start() for word in words[1:]]
    for word, end in zip(words, [*ends, len(text)], strict=False):
        if word.lastgroup == "advice":
            break
        yield from _read_word(word, text[word.end() : end], subject, finder)
    for remark in remarks:
        statements = _read_clause(remark, subject, finder)
        yield from (s for s in statements if s.others or not words)


def _read_word(
    word: re.Match[str], following: str, subject: Named, finder: NameFinder
) -> Iterator[Statement]:
    """Yield what one word of order says of the subject and the names in the `following` text."""
    kind = word.lastgroup
    others = finder.find(following)
    before = word.string[: word.start()]
    waits = Relation.WAITS if _SURE_WORD.fullmatch(word[0]) else Relation.ARROW
    is_linked = re.search(r"(?i)\b(?:of|from|on|with|to)\b|[于於]", following)
    if not is_linked and (kind == "free" or (kind == "beside" and others.is_vague and subject)):
        others = Named()  # "Independent setup" names no phase.
    if kind == "waits" and before.endswith(" or "):  # "With or after US1" is a choice.
        return
    if kind == "in_row":
        is_choice = re.search(r"(?i)\b(?:or|can|if)\b", word.string)
        if not (is_choice or _ABOUT_PARTS.search(before)):
            yield Statement(Relation.FOLLOWS, subject or others, subject or others)
    elif not subject:
        is_list = not (following.startswith(" with") or _ABOUT_PARTS.search(word.string))
        if kind == "beside" and len(others.phases) > 1 and is_list:
            yield Statement(Relation.BESIDE, others, others)
        elif others.phases:
            yield Statement(Relation.UNCLEAR, others, Named())
    elif kind in ("free", "beside"):
        if _ABOUT_PARTS.search(before) and not subject.tasks:
            return
        if others and kind == "beside" and re.match(r"[\w ]*:| tasks \(", following):
            subject = others  # As in "US1 in parallel: T020-T025".
        is_denied = re.search(r"(?i)(?:\bnot|n't|cannot|\bno)\b[\w ]{0,20}$", before)
        if is_denied and kind == "beside":
            yield Statement(Relation.FOLLOWS, subject, others or subject)
        elif others or len(subject.phases) + len(subject.tasks) > 1:
            relation = Relation.BESIDE if kind == "beside" else Relation.INDEPENDENT
            yield Statement(relation, subject, others or subject)
        elif kind == "free" and (
            all(phase.stories for phase in subject.phases)
            or not re.search(r"(?i)\b(?:between|on|of)\b", following)
        ):
            yield Statement(Relation.INDEPENDENT, subject, others)
    elif kind == "before":
        if others:
            is_told = not others.is_vague and all(phase.stories for phase in others.phases)
            yield Statement(waits if is_told else Relation.FOLLOWS, others, subject)
    elif others:
        yield Statement(waits, subject, others)
        if not others.is_vague and (titled := finder.find_by_title(following)):
            yield Statement(waits, subject, Named(titled, is_vague=True))  # "Setup and T004"
    elif re.match(r"(?i)\W*(?:none|nothing)\b", following):
        yield Statement(Relation.INDEPENDENT, subject, others)
    elif re.fullmatch(rf"(?i){_DEPEND}", word[0]) and following.strip():
        yield Statement(Relation.UNCLEAR, subject, others)


def _split_remarks(text: str) -> tuple[str, list[str]]:
    """Return a text without the remarks in brackets that have a word of order, and those."""
    hidden, remarks = _hide_remarks(text)
    ordering = [remark for remark in remarks if has_word_of_order(remark)]
    kept = ["" if remark in ordering else remark for remark in remarks]
    return _restore_remarks(hidden, kept), [remark.strip("()（）[]←<- ") for remark in ordering]


def _hide_remarks(text: str) -> tuple[str, list[str]]:
    """Replace each remark with a placeholder, so that its punctuation does not end a clause."""
    remarks: list[str] = []

    def hide(match: re.Match[str]) -> str:
        remarks.append(match[0])
        return f"\0{len(remarks) - 1}\0"

    return _REMARK.sub(hide, text.replace("\0", "")), remarks


def _restore_remarks(text: str, remarks: list[str]) -> str:
    """Put the remarks back in place of their placeholders."""
    return re.sub(r"\0(\d+)\0", lambda match: remarks[int(match[1])], text)
