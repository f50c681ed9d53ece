"""The torch and tokenizer code that services share.

Only child processes import it, except for `chat_templates` and `template_sandbox`, which need neither.
"""
