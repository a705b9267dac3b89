"""Backups, restoring them, and exports of tasks and sessions."""
