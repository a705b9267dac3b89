"""Carry `memory/` between machines, and settle what they disagree on."""

__all__ = ["Synced", "merge_from", "sync"]
