"""LoRA adapters that stay unmerged: which ones an engine can apply, and the form in which they are stored."""
