"""The HTTP clients that services share: one for Tiltyard's own gateway, and one for OpenAI-compatible endpoints."""
