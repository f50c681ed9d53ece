"""The ways to run one step of a model, from the fastest to the most general: fused, shared prefix and stock."""
