"""Chooses 4-bit weights by their effect on chat. docs/quantizing.md has the method."""
