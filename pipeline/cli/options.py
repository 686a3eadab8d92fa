"""Arguments and options that several commands share."""

from typing import Annotated

import typer

Device = Annotated[str, typer.Argument(help="The device's id.")]
Org = Annotated[str, typer.Option("--org", help="The organisation.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
