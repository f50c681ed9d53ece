"""Shows the prompt that a submission's model would read, without fetching its weights."""
