"""The `backstory` command. It parses, calls the library and renders."""
