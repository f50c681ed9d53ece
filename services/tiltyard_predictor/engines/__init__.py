"""What generates the tokens: torch in this process, or a completions server such as vLLM."""
