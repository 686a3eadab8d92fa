"""Organisations, keys, flows, deletions and ownership, in one order for every process."""
