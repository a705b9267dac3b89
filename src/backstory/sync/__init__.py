"""Exchanging `memory/` with other machines, and settling conflicts."""
