"""Uploads: their quota, the files as they arrive, and their removal."""
