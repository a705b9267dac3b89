"""The `backstory-hook` command, which agent clients run on their events."""
