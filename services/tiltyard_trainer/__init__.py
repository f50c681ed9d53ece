"""Trains reward models on preference pairs, as a service and alone."""
