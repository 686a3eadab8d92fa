"""From an expression's text to sqlglot's tree, for a small part of SQL."""

import re
from typing import Any, ClassVar

from sqlglot import exp
from sqlglot.errors import ParseError, TokenError
from sqlglot.parser import Parser
from sqlglot.tokenizer_core import Token, TokenType
from sqlglot.tokens import Tokenizer

from pipeline.errors import Refused
from pipeline.flows.limits import MAX_BRACKET_DEPTH, MAX_OPERATOR_DEPTH
from pipeline.flows.suggestions import shortened

_KEYWORDS = "AND AS BETWEEN CASE DISTINCT ELSE END FALSE FROM ILIKE IN IS LIKE NOT NULL OR THEN TRUE WHEN"
_SIGNS = "( ) , . + - * / % = == <> != < <= > >= || :: & |"
_TYPES = {
    **dict.fromkeys(["DOUBLE", "DOUBLE PRECISION", "FLOAT", "REAL", "NUMERIC", "DECIMAL"], TokenType.DOUBLE),
    **dict.fromkeys(["BIGINT", "INTEGER", "INT"], TokenType.BIGINT),
    **dict.fromkeys(["TEXT", "VARCHAR", "STRING"], TokenType.TEXT),
    **dict.fromkeys(["BOOLEAN", "BOOL"], TokenType.BOOLEAN),
}
_TOO_DEEP = f"the expression has over {MAX_OPERATOR_DEPTH} operators in a row: use IN, or several blocks"
_QUOTE_KEYS = "put double quotes round a key with spaces or signs in it, and single quotes round a text"


class _Tokenizer(Tokenizer):
    COMMANDS: ClassVar[set[TokenType]] = set()


class _Parser(Parser):
    """It leaves calls as they are written, where sqlglot would rewrite them for its own dialect."""

    FUNCTIONS: ClassVar[dict[str, Any]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: Parser.FUNCTION_PARSERS[name] for name in ("CAST", "TRY_CAST")
    }
    NO_PAREN_FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {"CASE": Parser.NO_PAREN_FUNCTION_PARSERS["CASE"]}


def tokens(sql: str) -> list[Token]:
    """A word that this part of SQL has no use for is a name: `interval`, `date` and `left` are fine keys."""
    try:
        found = _Tokenizer().tokenize(sql)
    except TokenError:
        raise Refused(f"a quote or comment is not closed in {shortened(sql)!r}: close it") from None
    if not found:
        raise Refused("the expression is empty: write one, and quote it if it has a comma inside { }")
    before = None
    for token in found:
        written, word = sql[token.start : token.end + 1], token.text.upper()
        if (
            token.token_type in (TokenType.STRING, TokenType.IDENTIFIER, TokenType.NUMBER)
            or word in _SIGNS.split()
        ):
            pass
        elif before in (TokenType.ALIAS, TokenType.DCOLON):
            if word not in _TYPES:
                raise Refused(f"unknown type {shortened(written)!r}: use DOUBLE, BIGINT, TEXT or BOOLEAN")
            token.token_type = _TYPES[word]
        elif word in ("SELECT", "OVER") and before is not TokenType.DOT:
            raise Refused(
                f"{word} is not allowed: an expression sees one record, and earlier ones through latest"
            )
        elif word in ("CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP") and before is not TokenType.DOT:
            raise Refused(f"{word} is not allowed, since a replay must give the same result: use msg.ts")
        elif not re.fullmatch(r"[^\W\d]\w*", written):
            raise Refused(f"unexpected {shortened(written)!r}: {_QUOTE_KEYS}")
        elif word not in _KEYWORDS.split() or before is TokenType.DOT:
            token.token_type, token.text = TokenType.VAR, written
        before = token.token_type
    return found


def tree(found: list[Token], sql: str) -> exp.Expr:
    _check_nesting(found)
    try:
        root = next(iter(_Parser().parse(found, sql)), None)
    except ParseError as error:
        raise _malformed(
            next((each["highlight"] for each in error.errors if each["highlight"]), sql)
        ) from None
    except RecursionError:
        raise Refused(_TOO_DEEP) from None
    if root is None:
        raise _malformed(sql)
    if any(node.depth > MAX_OPERATOR_DEPTH for node in root.bfs()):
        raise Refused(_TOO_DEEP)
    return root


def _malformed(near: str) -> Refused:
    return Refused(
        f"bad expression near {shortened(near)!r}: look for a missing operand or bracket; {_QUOTE_KEYS}"
    )


def _check_nesting(found: list[Token]) -> None:
    """The parser recurses, and must not depend on how much stack its caller has left."""
    prefixes = [0]  # The signs and NOTs that are waiting for an operand, in each open bracket.
    for token in found:
        if token.token_type in (TokenType.L_PAREN, TokenType.CASE):
            prefixes.append(0)
        elif token.token_type in (TokenType.R_PAREN, TokenType.END):
            prefixes = prefixes[:-1] or [0]
        elif token.token_type is TokenType.NOT:
            prefixes[-1] += 1
        elif token.token_type in (
            TokenType.AND,
            TokenType.OR,
            TokenType.COMMA,
            TokenType.WHEN,
            TokenType.THEN,
        ):
            prefixes[-1] = 0
        if len(prefixes) - 1 + sum(prefixes) > MAX_BRACKET_DEPTH:
            raise Refused(
                f"the expression is nested over {MAX_BRACKET_DEPTH} deep: compute a part of it with set"
            )
    signs = "".join("-" if token.token_type in (TokenType.DASH, TokenType.PLUS) else " " for token in found)
    if "----" in signs:
        raise Refused("the expression has too many signs in a row: remove some")
