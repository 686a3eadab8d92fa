"""From a request's records to a message in Kafka, and to word of what became of it."""
