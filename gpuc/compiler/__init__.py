"""The compiler: fuses a graph into kernels, plans its memory, and writes the artifact."""

from gpuc.compiler.pipeline import compile_graph

__all__ = ["compile_graph"]
