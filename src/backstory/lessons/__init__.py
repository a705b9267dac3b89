"""Learn from the history: mistakes that agents repeat, and rules that the person repeats."""
