"""What a worker remembers: latest values and recent windows."""
