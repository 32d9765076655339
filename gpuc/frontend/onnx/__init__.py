"""The ONNX front end."""

from gpuc.frontend.onnx.model import load_onnx
from gpuc.frontend.onnx.operands import NotConstantError
from gpuc.frontend.onnx.registry import NEWEST_OPSET, supported_operators

__all__ = ["NEWEST_OPSET", "NotConstantError", "load_onnx", "supported_operators"]
