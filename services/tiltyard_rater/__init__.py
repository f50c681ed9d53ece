"""The rater: counts votes by pair, and fits ratings with intervals."""
