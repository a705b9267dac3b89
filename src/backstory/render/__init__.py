"""Format results as text, for the command line and for MCP. Colour is stripped from a pipe."""
