"""Reading a Markdown plan and putting its tasks on a board."""
