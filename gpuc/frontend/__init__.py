"""Front ends: each lowers a source model to the IR.

Each is imported only when needed: `onnx` alone takes longer to import than a small model to compile.
"""

from pathlib import Path

from gpuc.artifact.records import Origin
from gpuc.errors import ModelError
from gpuc.frontend.request import Request
from gpuc.frontend.surveys import DeclaredPort, OperatorUse, Survey
from gpuc.ir import Graph
from gpuc.ir.limits import allowance

__all__ = ["DeclaredPort", "OperatorUse", "Request", "Survey", "load_graph", "survey"]


def load_graph(data: bytes, request: Request, path: Path | None = None) -> tuple[Graph, Origin]:
    """Lower a model, whose format its content tells. `path` is the file, beside which are any external weights."""
    with allowance(len(data)):
        if _is_tflite(data):
            from gpuc.frontend.tflite import load_tflite

            return load_tflite(data, request)
        from gpuc.frontend.onnx import load_onnx

        return load_onnx(data, request, path)


def survey(data: bytes, signature: str | None = None) -> Survey:
    """Describe a model without lowering it or reading its weights. `signature` picks one of a .tflite model's."""
    with allowance(len(data)):
        if _is_tflite(data):
            from gpuc.frontend.tflite import survey_tflite

            return survey_tflite(data, signature)
        from gpuc.frontend.onnx import survey_onnx

        return survey_onnx(data)


def _is_tflite(data: bytes) -> bool:
    if data[4:8] == b"GPUC":
        raise ModelError("This is a compiled .gpuc artifact. Give the .tflite or .onnx model that it came from.")
    return data[4:8] == b"TFL3"
