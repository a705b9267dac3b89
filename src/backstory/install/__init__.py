"""Wiring Backstory into agent clients, and taking it out again."""
