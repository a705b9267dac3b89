"""Forgetting sessions and purging facts, with every copy that Backstory made of them."""
