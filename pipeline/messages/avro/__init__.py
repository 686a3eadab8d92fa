"""The Avro codec: the wire format, other writers' schemas, and decoding a batch at a time."""
