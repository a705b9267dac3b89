"""Find and read the transcripts of coding agents, with one module for each agent."""
