"""What a source model says of itself, whether or not it compiles."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class DeclaredPort:
    name: str
    shape: tuple[int | str, ...] | None
    """An open dimension is its name, or -1 if it has none. None if even the rank is open, or it is not a tensor."""
    dtype: str
    """NumPy's name for the element type, or else the format's own, such as `string` or `sequence`."""


@dataclass(frozen=True)
class OperatorUse:
    name: str
    count: int
    """Of nodes as the file lists them: a function or a loop's body counts once."""
    supported: bool
    """Whether the registry has it. A node's options or operands may still be refused."""


@dataclass(frozen=True)
class Survey:
    format: str
    """`onnx` or `tflite`."""
    inputs: tuple[DeclaredPort, ...]
    outputs: tuple[DeclaredPort, ...]
    operators: tuple[OperatorUse, ...]
    """In order of name."""


def tally(operators: Iterable[str], is_supported: Callable[[str], bool]) -> tuple[OperatorUse, ...]:
    return tuple(OperatorUse(name, count, is_supported(name)) for name, count in sorted(Counter(operators).items()))
