"""The ONNX front end."""

from gpuc.frontend.onnx.model import load_onnx, survey_onnx
from gpuc.frontend.onnx.registry import supported_operators
from gpuc.frontend.onnx.schemas import NEWEST_OPSET

__all__ = ["NEWEST_OPSET", "load_onnx", "supported_operators", "survey_onnx"]
