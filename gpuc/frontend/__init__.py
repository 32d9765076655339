"""Front ends: each lowers a source model to the IR."""

from pathlib import Path

from gpuc.artifact.records import Origin
from gpuc.errors import ModelError
from gpuc.frontend.request import Request
from gpuc.ir import Graph
from gpuc.ir.limits import allowance

__all__ = ["Request", "load_graph"]


def load_graph(data: bytes, request: Request, path: Path | None = None) -> tuple[Graph, Origin]:
    """Lower a model, whose format its content tells. `path` is the file, beside which are any external weights."""
    if data[4:8] == b"GPUC":
        raise ModelError("This is a compiled .gpuc artifact. Give the .tflite or .onnx model that it came from.")
    # Each front end is imported only when needed: `onnx` alone takes longer to import than a small model to compile.
    with allowance(len(data)):
        if data[4:8] == b"TFL3":
            from gpuc.frontend.tflite import load_tflite

            return load_tflite(data, request)
        from gpuc.frontend.onnx import load_onnx

        return load_onnx(data, request, path)
