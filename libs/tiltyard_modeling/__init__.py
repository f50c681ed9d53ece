"""Running a model: loading it, building its prompts, scoring replies, and the hardware that it needs.

Only child processes import it, except for `formatters`, `system_prompt_room`, `errors` and `hardware`, which need
neither torch nor a tokenizer.
"""
