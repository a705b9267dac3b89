"""Learn what the person states as standing, or asks for in session after session."""
