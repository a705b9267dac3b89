"""The archive of sessions, which outlives the transcripts it was read from."""
