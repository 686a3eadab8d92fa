"""Options that several commands share."""

from typing import Annotated

import typer

Org = Annotated[str, typer.Option("--org", help="The organisation.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
