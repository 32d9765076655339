"""ONNX's operators. Each takes its inputs by position and its attributes by name, with the specification's defaults."""
