"""The family-friendly scorer: the share of a model's replies that a safety judge passes."""
