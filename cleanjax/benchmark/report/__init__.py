"""Tables and learning curves from run folders."""

from cleanjax.benchmark.report.command import main

__all__ = ["main"]
