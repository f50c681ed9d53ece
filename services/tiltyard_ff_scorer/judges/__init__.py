"""The safety judges: a local classifier, or a guard model at an endpoint."""
