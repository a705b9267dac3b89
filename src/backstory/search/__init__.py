"""Search the history and memory: the indexes, queries, ranking, and the gate for recall."""
