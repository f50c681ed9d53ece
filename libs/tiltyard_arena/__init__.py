"""What the retirement policy and the matchmaker both reason about: the standings of deployed models, and evidence."""
