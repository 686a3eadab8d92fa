"""The wire format, batches of records, and validation."""
