"""How large a flow may be. With these, its time and memory are in proportion to its input."""

MAX_SOURCE_BYTES = 64 << 10
MAX_BLOCKS = 100
MAX_NESTED_IFS = 10
MAX_ENTRIES = 200
"""Globs or renamed keys in one block."""
MAX_WILDCARDS_IN_GLOB = 8
MAX_EXPRESSIONS = 100
MAX_TOKENS = 2_000
"""In all of a flow's expressions together."""
MAX_READS = 200
"""Keys and other names that expressions read. Each counts once for each block that reads it."""

# At worst, a flow that reads `latest` runs once for each record of a device, so it must be smaller.
MAX_LATEST_KEYS = 16
MAX_BLOCKS_WITH_LATEST = 24
MAX_TOKENS_WITH_LATEST = 600
MAX_READS_WITH_LATEST = 64

MAX_BRACKET_DEPTH = 12
MAX_OPERATOR_DEPTH = 64
MAX_PATTERN_CHARACTERS = 255
MAX_PATTERN_REPEATS = 100
MAX_SEARCH_COMPARISONS = 16 << 20
"""A text's bytes times a pattern's width, for a text that is longer than a stored value can be."""

# The bytes of text that a flow may search, build and copy for one record: so many, and so many more for each
# byte of text and JSON that the record came with.
TEXT_ALLOWANCE_BYTES = 8 << 10
TEXT_ALLOWANCE_FACTOR = 16

# A test run's answer repeats every value for every block.
MAX_TRACE_BYTES = 4 << 20
MAX_TRACE_SECONDS = 5
