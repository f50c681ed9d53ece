"""The stress checker: a model is deployed only once it has answered a round of real chats, in time."""
