"""Live values: the watchers, the poller that feeds them, and the events that it sends."""
