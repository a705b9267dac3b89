"""A module for each tool whose plans follow a template.

Each has `read(document, path)`, which returns the plan, or None if the file is not of its format.
"""
