"""The torch and tokenizer code that services share.

Only child processes import it, except for `formatters`, `system_prompt_room` and `errors`, which need neither.
"""
