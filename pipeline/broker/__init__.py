"""Kafka: its topics, their offsets, and confirmed delivery."""
