"""`python -m metajax.train`, the same as `metajax train`."""

import typer

from metajax.cli import train

if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(train)
    app(prog_name="python -m metajax.train")
