"""Search by meaning, with the models of the optional `semantic` extra."""
