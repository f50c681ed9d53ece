"""The gateway's side of submissions: it asks the manager for changes, and reads what the manager has written."""
