"""Plans in Markdown, and how they become tasks.

`load` reads a plan with the module in `formats` that knows its template, or else with the general
`reader`. `references` and `order` work out what waits for what, and `ingest` writes the board.
"""
