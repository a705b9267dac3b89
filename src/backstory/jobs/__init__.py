"""Bringing the archive, the indexes, the digest and `memory/` up to date."""
