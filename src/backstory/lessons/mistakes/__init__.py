"""Learn from a command that failed, and from what put it right."""
