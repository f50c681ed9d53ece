"""Where a service runs: the memory that it needs, the GPUs that it gets, and the queue for them."""
