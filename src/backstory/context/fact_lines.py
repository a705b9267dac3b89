"""A fact as a model is shown it: dated, attributed, and with the ref that corrects it."""

from backstory.base.text import shorten_line, truncate_bytes
from backstory.facts.fact import CANDIDATE, Fact


def format_fact_for_model(fact: Fact, max_bytes: int, change: str = "") -> str:
    """The description comes whole if it can, and the rest as far as there is room."""
    who = (
        "observed"
        if fact.source == "observation"
        else fact.asserted_by and f"by {shorten_line(fact.asserted_by, 30)}"
    )
    about = [f"{fact.time.astimezone():%Y-%m-%d}" if fact.time else "", who]
    about += ["not confirmed"] * (fact.status == CANDIDATE)
    about += [f"until {fact.valid_to.astimezone():%Y-%m-%d}"] if fact.valid_to else []
    ending = f" ({', '.join(filter(None, [*about, shorten_line(change, 120), fact.ref]))})"
    details = shorten_line(fact.details, max_bytes)
    is_opening = details.lstrip("# ").startswith(fact.description.removesuffix("…"))
    said = [details] if is_opening else [fact.description, details]
    text = " — ".join(filter(None, [said[0], fact.apply, *said[1:]]))
    return f"- {truncate_bytes(text, max_bytes - len(ending.encode()) - 2)}{ending}"
