"""Battles, votes, and what is made of them."""
