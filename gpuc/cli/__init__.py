"""The `gpuc` command."""

from gpuc.cli.commands import main

__all__ = ["main"]
