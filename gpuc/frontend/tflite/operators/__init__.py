"""The registry of operators: builtins by their name in the schema, and custom operators by their own."""

from gpuc.frontend.tflite.operators import (
    control,
    detection,
    elementwise,
    indexing,
    layers,
    lstm,
    mediapipe,
    movement,
    recurrent,
    reductions,
    spectral,
)
from gpuc.frontend.tflite.operators.base import Operator

OPERATORS: dict[str, Operator] = {
    **control.OPERATORS,
    **detection.OPERATORS,
    **elementwise.OPERATORS,
    **indexing.OPERATORS,
    **layers.OPERATORS,
    **lstm.OPERATORS,
    **mediapipe.OPERATORS,
    **movement.OPERATORS,
    **recurrent.OPERATORS,
    **reductions.OPERATORS,
    **spectral.OPERATORS,
}

DATA_DEPENDENT = ("WHERE", "UNIQUE")
"""The shapes of their results depend on the data, so gpuc will never have them."""
