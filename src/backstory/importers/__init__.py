"""Importing other memory tools' stores."""
