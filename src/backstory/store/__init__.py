"""The databases, git repository, locks and state files that the features share."""
