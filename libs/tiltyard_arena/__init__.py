"""The arena's maths, without I/O: counting votes, fitting ratings, and the evidence that one model beats another."""
