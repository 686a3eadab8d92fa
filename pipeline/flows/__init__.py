"""Each organisation's flow: the only way to a write."""
