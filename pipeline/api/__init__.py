"""The HTTP API and the gateway. A process keeps nothing that another would need."""
