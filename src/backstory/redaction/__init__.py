"""Removing credentials from text before it is stored, indexed, logged or sent."""

# Raise it when a rule changes, and copies that older rules redacted are made again.
RULES_VERSION = 1
