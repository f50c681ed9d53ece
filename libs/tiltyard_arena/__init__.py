"""What the retirement policy and the matchmaker both reason about: the field of deployed models, and evidence."""
