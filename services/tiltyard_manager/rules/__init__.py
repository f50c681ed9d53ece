"""The manager's decisions. They do no I/O and take the time from events, so a replay decides the same."""
