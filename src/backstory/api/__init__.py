"""The `Backstory` class and its parts. Each call opens a context and calls the features."""
