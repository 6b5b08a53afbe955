"""`python -m metajax`, the same as `metajax`."""

from metajax.cli import app

if __name__ == "__main__":
    app(prog_name="metajax")
