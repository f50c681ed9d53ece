"""Calls over HTTP: to the gateway, to a predictor and to OpenAI-compatible endpoints, with their credentials."""
