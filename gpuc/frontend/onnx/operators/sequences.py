"""Sequences and optionals. They exist only while a model is lowered, as Python's lists and None."""

from gpuc import ir
from gpuc.errors import ModelError
from gpuc.frontend.onnx.operands import Value, decided, integer, ints
from gpuc.ir import Tensor
from gpuc.ir.limits import count_parts
from gpuc.ops.movement import split, squeeze, stack


def sequence_at(sequence: list[Tensor], position: Tensor) -> Tensor:
    return sequence[decided(position).item()]


def sequence_insert(sequence: list[Tensor], tensor: Tensor, position: Tensor | None = None) -> list[Tensor]:
    at = len(sequence) if position is None else decided(position).item()
    return [*sequence[:at], tensor, *sequence[at:]]


def sequence_erase(sequence: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    rest = list(sequence)
    del rest[-1 if position is None else decided(position).item()]
    return rest


def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return stack(sequence, axis) if new_axis else ir.concat(sequence, axis)


def split_to_sequence(x: Tensor, lengths: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if lengths is not None and lengths.rank:
        count_parts(lengths.size)
        return split(x, ints(lengths, lengths.size), axis)
    extent, length = x.shape[ir.normalize_axis(axis, x.rank)], 1 if lengths is None else integer(lengths)
    count_parts(extent // length)
    parts = split(x, [min(length, extent - start) for start in range(0, extent, length)], axis)
    return [squeeze(part, axis) for part in parts] if lengths is None and not keepdims else parts


def optional_get_element(x: Value) -> Value:
    if x is None:
        raise ModelError("its input is absent")
    return x
