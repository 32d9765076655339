"""The registry of operators: builtins by their name in the schema, and custom operators by their own."""

from gpuc.frontend.tflite.operators import elementwise, layers, mediapipe, movement, reductions
from gpuc.frontend.tflite.operators.base import Operator

OPERATORS: dict[str, Operator] = {
    **elementwise.OPERATORS,
    **layers.OPERATORS,
    **mediapipe.OPERATORS,
    **movement.OPERATORS,
    **reductions.OPERATORS,
}
