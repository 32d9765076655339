"""The ONNX front end."""

from gpuc.frontend.onnx.model import load_onnx
from gpuc.frontend.onnx.operands import NotConstantError
from gpuc.frontend.onnx.registry import supported_operators

__all__ = ["NotConstantError", "load_onnx", "supported_operators"]
