"""All SQL: migrate, write, read and erase."""
