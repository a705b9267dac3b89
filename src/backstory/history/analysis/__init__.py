"""What a session's messages show: checks, errors, fixes, commits and edits."""
