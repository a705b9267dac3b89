"""Keep every task, capture and fact until a tombstone says otherwise, and erase what is purged."""
