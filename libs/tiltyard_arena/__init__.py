"""What is decided without I/O: the order of the stages, counts of votes, ratings, and the verdict."""
