"""Turns JSON payloads into checked messages in Kafka. It knows nothing of the protocol that brought them."""
