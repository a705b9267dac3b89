"""One small module an agent: where its transcripts are, and how to read them."""
