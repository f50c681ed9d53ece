"""Engines that many services share: one start of an engine, and what each service attaches to it."""
