"""The pieces of SQL from which both the public views and the API's queries are made.

Every subject has its newest rows in the head and the rest in a table of its own, and each function here gives
the two as one. Their `where` may name `org`, `device`, `incarnation` and `ts`. A query that uses any of them
begins with `state.WITH` or `state.WITH_LIMITS`.
"""
