"""What spans the stores. `backstory.Backstory` is the public face of this package."""
