"""Read what earlier releases stored, so that it can be carried into the present format."""
