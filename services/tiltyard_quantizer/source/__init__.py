"""Getting the weights: a repository, its downloads, and a LoRA adapter to merge."""
