"""Text for a model: what is worth saying, within a budget and inside a frame."""
