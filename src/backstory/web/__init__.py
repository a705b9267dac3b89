"""The local web interface that `backstory ui` serves."""
