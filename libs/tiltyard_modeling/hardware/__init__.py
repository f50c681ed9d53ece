"""This machine's GPUs and CPU, and what a served model takes of them. Nothing here imports torch."""
