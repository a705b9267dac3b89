"""Three-way merges of `memory/`: Org files, facts and projects."""
