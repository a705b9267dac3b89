"""Tasks, steps, claims and captures, kept in one Org file for each project."""
