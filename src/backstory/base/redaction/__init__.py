"""The one gate that text passes before it is stored, indexed or logged."""
