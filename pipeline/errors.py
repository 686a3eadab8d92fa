"""The failures that Tidemark explains. Any other exception is a bug, and surfaces as one."""


class TidemarkError(Exception):
    """A failure whose message is one line that names its cause."""


class Refused(TidemarkError):
    """The input or the configuration is wrong: the same attempt will fail again."""


class NotFound(Refused):
    """The thing asked for does not exist."""


class Conflict(Refused):
    """The request disagrees with what exists already."""


class Denied(Refused):
    """Kafka or ClickHouse does not accept the credentials that Tidemark was given."""


class Unavailable(TidemarkError):
    """Kafka or ClickHouse cannot do the work now: the same attempt may succeed later."""
