"""Running services in this process, with a NATS server of their own."""
