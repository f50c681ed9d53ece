"""How a chat gets its reply."""
