"""The torch and tokenizer code that services share.

Only child processes import it, except for `formatters` and `errors`, which need neither.
"""
