"""What a worker remembers: duplicates, latest values and recent windows."""
