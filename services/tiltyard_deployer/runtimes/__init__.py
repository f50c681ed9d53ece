"""What services run as: child processes, or KServe `InferenceService`s."""
