"""SQL expressions: sqlglot parses them, they are compiled once to Polars expressions, and Polars runs them.

A key's type can differ from record to record, so a value is compiled as one column for each type that it may
have, and a failure as one more column. Nothing raises at run time, and one pass serves any mix of types.
"""

from pipeline.flows.expressions.cells import Cells, Origin, Pool, Slot
from pipeline.flows.expressions.compiler import Compiler
from pipeline.flows.expressions.program import Program, Results

__all__ = ["Cells", "Compiler", "Origin", "Pool", "Program", "Results", "Slot"]
