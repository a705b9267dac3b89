"""Install Backstory in agent clients, and uninstall it."""
