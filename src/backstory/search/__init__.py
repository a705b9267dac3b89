"""Terms, postings, ranking and the silence gate."""
