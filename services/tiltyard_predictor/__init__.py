"""The predictor: one process for each served model. It formats the prompt, samples `best_of` replies, and picks one."""
