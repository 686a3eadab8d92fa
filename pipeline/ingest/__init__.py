"""Ways in: the producer, file import and the simulator."""
