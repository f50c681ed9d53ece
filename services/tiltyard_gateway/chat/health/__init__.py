"""Which models are failing or hanging. docs/serving.md has the rules.

Each gateway routes by what it has seen itself, and the gateways tell each other what that is. A record is marked as
failing only while none of them finds the model healthy, so one gateway's trouble never counts against a model.
"""
