"""From verdicts to a score with its interval, and from labels to a threshold."""
