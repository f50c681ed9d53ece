"""The gateway: the HTTP API. It publishes requests, reads records, and routes chats to predictors."""
