"""Turning weights into fewer bits, and measuring what that cost."""
