"""Failures, in ClickHouse's own form."""

import re
from enum import IntEnum


class Code(IntEnum):
    BAD_ARGUMENTS = 36
    NOT_IMPLEMENTED = 48
    UNKNOWN_TABLE = 60
    SYNTAX_ERROR = 62
    UNKNOWN_DATABASE = 81
    UNKNOWN_SETTING = 115
    QUERY_WITH_SAME_ID_IS_ALREADY_RUNNING = 216
    NOT_ENOUGH_SPACE = 243
    CANNOT_DECOMPRESS = 271
    INTO_OUTFILE_NOT_ALLOWED = 358
    AUTHENTICATION_FAILED = 516
    STD_EXCEPTION = 1001


_HTTP_STATUSES: dict[int, int] = {
    Code.BAD_ARGUMENTS: 400,
    Code.SYNTAX_ERROR: 400,
    Code.CANNOT_DECOMPRESS: 400,
    Code.AUTHENTICATION_FAILED: 403,
    Code.UNKNOWN_TABLE: 404,
    Code.UNKNOWN_DATABASE: 404,
    Code.UNKNOWN_SETTING: 404,
    Code.NOT_IMPLEMENTED: 501,
}


class QueryError(Exception):
    """Its text reads `Code: 60. DB::Exception: ... (UNKNOWN_TABLE)`."""

    @classmethod
    def of(cls, code: Code, cause: str) -> "QueryError":
        return cls(f"Code: {code.value}. DB::Exception: {cause}. ({code.name})")

    @property
    def code(self) -> int:
        found = re.search(r"Code: (\d+)", str(self))
        return int(found[1]) if found else Code.STD_EXCEPTION.value

    @property
    def http_status(self) -> int:
        return _HTTP_STATUSES.get(self.code, 500)
