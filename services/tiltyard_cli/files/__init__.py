"""Readers of the files that people hand to commands."""
