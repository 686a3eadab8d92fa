"""Files as messages. `reader.read_file` is the way in."""
