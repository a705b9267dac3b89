"""A parser and editor for Org files that keeps every byte it does not change."""
