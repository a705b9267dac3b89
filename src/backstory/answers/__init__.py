"""Answers from the history: `blame`, `fix`, `how` and `stats`."""
