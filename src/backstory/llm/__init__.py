"""All calls to a language model, and the ledger that limits them."""
