"""Errors, paths, settings, files, text, time and processes, for every other package."""
