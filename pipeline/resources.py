"""Where the Avro schemas, topics and migrations are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent

# The wheel carries the folder inside the package; a checkout has it at the top.
SCHEMAS = _PACKAGE / "schemas" if (_PACKAGE / "schemas").is_dir() else _PACKAGE.parent / "schemas"
