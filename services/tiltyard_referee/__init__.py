"""The referee: plays battles through the gateway, and votes on them with a model judge."""
