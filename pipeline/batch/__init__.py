"""What becomes of one fetched batch: plain functions over columns, with no I/O."""
