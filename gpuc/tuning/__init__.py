"""The tuner: times what the cost model only estimates, and keeps what is faster and gives the same answer."""

from gpuc.tuning.search import compile_tuned

__all__ = ["compile_tuned"]
