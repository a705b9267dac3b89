"""Removing credentials from text before it is stored, indexed, logged or sent."""
