"""LSTMs, unrolled over time. Their state is in variable tensors, which last from one run to the next."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from tflite import LSTMKernelType

from gpuc import ir
from gpuc.errors import UnsupportedError
from gpuc.frontend.tflite import fixed_point
from gpuc.frontend.tflite.fixed_point import rescale, saturate, shift_rounding
from gpuc.frontend.tflite.model import Node, TensorInfo
from gpuc.frontend.tflite.operators.base import Operands, Operator
from gpuc.frontend.tflite.operators.elementwise import activate
from gpuc.frontend.tflite.operators.layers import dense
from gpuc.frontend.tflite.operators.recurrent import round_rows, time_steps
from gpuc.frontend.tflite.values import centred, scale_of, to_real, to_stored, zero_of
from gpuc.ir import Tensor
from gpuc.ops.math import clip, mean
from gpuc.ops.movement import split, stack

if TYPE_CHECKING:
    from gpuc.frontend.tflite.lowering import Scope

_INPUT, _FORGET, _CELL, _OUTPUT = range(4)


@dataclass(frozen=True)
class _Operand:
    stored: Tensor
    info: TensorInfo

    @property
    def real(self) -> Tensor:
        return to_real(self.stored, self.info)

    @property
    def whole(self) -> Tensor:
        return centred(self.stored, self.info)


class _Cell:
    """One direction's parameters, listed by gate. With no input gate, the forget gate serves as both."""

    def __init__(self, x: _Operand, parameters: Sequence[Any], state: Sequence[Any], norms: Sequence[Any], node: Node):
        self.x, self.node = x, node
        self.weights, self.recurrent, self.biases = parameters[:4], parameters[4:8], parameters[11:15]
        self.peepholes: Sequence[Any] = [parameters[8], parameters[9], None, parameters[10]]
        self.projection, self.projection_bias = parameters[15:17]
        self.hidden, self.cell = state
        self.norms: Sequence[Any] = norms or [None] * 4

    def drive(self, gate: int) -> Tensor:
        """The input's share of a gate, at every time."""
        bias = None if self.norms[gate] else self.biases[gate].real
        return self._dense(self.x.real, self.weights[gate], bias)

    def step(self, driven: dict[int, Tensor], hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        def gate(n: int) -> Tensor:
            total = driven[n] + self._dense(hidden, self.recurrent[n])
            if self.peepholes[n]:
                total += cell * self.peepholes[n].real
            return self._normalize(total, n) if self.norms[n] else total

        options = self.node.options
        keep = ir.apply("sigmoid", gate(_FORGET))
        admit = ir.apply("sigmoid", gate(_INPUT)) if _INPUT in driven else 1 - keep
        cell = keep * cell + admit * activate(gate(_CELL), options["fused_activation_function"])
        cell = _limit(cell, options["cell_clip"])
        hidden = ir.apply("sigmoid", gate(_OUTPUT)) * activate(cell, options["fused_activation_function"])
        if self.projection:
            hidden = self._dense(hidden, self.projection, self.projection_bias and self.projection_bias.real)
            hidden = _limit(hidden, options["proj_clip"])
        return hidden, cell

    def _dense(self, x: Tensor, weights: _Operand, bias: Tensor | None = None) -> Tensor:
        return dense(round_rows(x, weights.info, self.node), weights.real, bias)

    def _normalize(self, x: Tensor, gate: int) -> Tensor:
        x -= mean(x, [1], keepdims=True)
        x *= ir.apply("rsqrt", mean(x * x, [1], keepdims=True) + 1e-8)
        return x * self.norms[gate].real + self.biases[gate].real


class _IntegerCell(_Cell):
    """The hidden state is int8. The cell and the gates are int16, with a power of two for scale."""

    def drive(self, gate: int) -> Tensor:
        bias = None if self.norms[gate] else self.biases[gate]
        return saturate(_rescaled_dense(self.x, self.weights[gate], bias, self._scale(gate)))

    def step(self, driven: dict[int, Tensor], hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        previous, cell, cell_scale = (
            _Operand(hidden, self.hidden.info),
            ir.cast(cell, np.int32),
            scale_of(self.cell.info),
        )

        def gate(n: int) -> Tensor:
            total = saturate(driven[n] + _rescaled_dense(previous, self.recurrent[n], None, self._scale(n)))
            if peephole := self.peepholes[n]:
                factor = cell_scale * scale_of(peephole.info) / self._scale(n)
                total = saturate(total + rescale(cell * ir.cast(peephole.stored, np.int32), factor.item()))
            if self.norms[n]:
                normal = self._normalize(ir.cast(total, np.float32), n)
                total = ir.cast(saturate(ir.apply("round", normal * 4096)), np.int32)
            return total

        options, fraction_bits = self.node.options, -round(math.log2(cell_scale))
        keep = fixed_point.sigmoid(gate(_FORGET))
        admit = fixed_point.sigmoid(gate(_INPUT)) if _INPUT in driven else fixed_point.ONE - keep
        admitted = shift_rounding(admit * fixed_point.tanh(gate(_CELL), 12), 30 - fraction_bits)
        cell = _limit(saturate(shift_rounding(keep * cell, 15) + admitted), int(options["cell_clip"] / cell_scale))

        unprojected = self.node.intermediates[4]
        released = fixed_point.sigmoid(gate(_OUTPUT)) * fixed_point.tanh(cell, fraction_bits)
        hidden = _to_int8(rescale(released, (2**-30 / scale_of(unprojected)).item()), unprojected)
        if self.projection:
            scale = scale_of(previous.info)
            projected = _rescaled_dense(_Operand(hidden, unprojected), self.projection, self.projection_bias, scale)
            hidden = _limit(_to_int8(projected, previous.info), min(int(options["proj_clip"] / scale), 127))
        return hidden, ir.cast(cell, np.int16)

    def _scale(self, gate: int) -> np.ndarray:
        return scale_of(self.node.intermediates[gate]) if self.norms[gate] else np.array(2**-12, np.float32)


def _rescaled_dense(x: _Operand, weights: _Operand, bias: _Operand | None, scale: np.ndarray) -> Tensor:
    total = ir.cast(dense(x.whole, weights.whole), np.int32)
    return rescale(total + bias.stored if bias else total, (scale_of(weights.info) * scale_of(x.info) / scale).item())


def _to_int8(steps: Tensor, info: TensorInfo) -> Tensor:
    return ir.cast(clip(steps + zero_of(info), -128, 127), np.int8)


def _limit(x: Tensor, bound: float) -> Tensor:
    return clip(x, -bound, bound) if bound > 0 else x


def _unroll(operands: Sequence[Any], first: int, state: int, node: Node, scope: Scope, reverse: bool = False) -> Tensor:
    """`first` and `state` are where this direction's parameters and its two variables begin among the operands."""
    given: list[Any] = [info and _Operand(x, info) for x, info in zip(operands, node.inputs, strict=True)]
    kind = _IntegerCell if operands[0].dtype == np.int8 else _Cell
    if operands[0].dtype not in (np.int8, np.float32) or (kind is _IntegerCell and len(node.intermediates) != 5):
        raise UnsupportedError("of the integer LSTMs, only that with int8 activations and an int16 cell is supported")
    norms = given[20:] if len(given) == 24 else []
    layer = kind(given[0], given[first : first + 17], given[state : state + 2], norms, node)

    axis = 0 if node.options.get("time_major", True) else 1
    driven = {n: time_steps(layer.drive(n), axis) for n in range(4) if layer.weights[n]}
    hidden, cell = (ir.reshape(x, (driven[_CELL][0].shape[0], -1)) for x in operands[state : state + 2])
    order, outputs = slice(None, None, -1 if reverse else 1), []
    for time in range(len(driven[_CELL]))[order]:
        hidden, cell = layer.step({n: shares[time] for n, shares in driven.items()}, hidden, cell)
        outputs.append(hidden)
    scope.variables.write_tensor(node.inputs[state], hidden)
    scope.variables.write_tensor(node.inputs[state + 1], cell)
    return stack(outputs[order], axis) if operands[0].rank == 3 else hidden


def unidirectional_lstm(
    *operands: Tensor, node: Node, scope: Scope, diagonal_recurrent_tensors: bool = False
) -> Tensor:
    if diagonal_recurrent_tensors:
        raise UnsupportedError("diagonal recurrent weights are not supported")
    return _unroll(operands, 1, 18, node, scope)


def bidirectional_lstm(*operands: Tensor | None, node: Node, scope: Scope, merge_outputs: bool) -> list[Tensor]:
    if any(auxiliary is not None and auxiliary.size for auxiliary in operands[39:]):
        raise UnsupportedError("auxiliary inputs are not supported")
    both = [_unroll(operands, 1, 35, node, scope), _unroll(operands, 18, 37, node, scope, reverse=True)]
    return [ir.concat(both, 2)] if merge_outputs else both


def lstm(*operands: Tensor, node: Node, scope: Scope, kernel_type: int) -> list[Tensor]:
    """One step. The basic kind has one matrix for all gates, and also gives its cell and two inner tensors."""
    if kernel_type == LSTMKernelType.FULL:
        return [_unroll(operands, 1, 18, node, scope)]
    x, hidden, weights, bias, cell = (to_real(x, info) for x, info in zip(operands, node.inputs, strict=True) if info)
    joined = ir.concat([x, hidden], -1)
    gates = dense(joined, weights, bias)
    admit, candidate, keep, release = split(gates, [cell.shape[-1]] * 4, -1)
    cell = ir.apply("sigmoid", admit) * ir.apply("tanh", candidate) + ir.apply("sigmoid", keep) * cell
    hidden = ir.apply("sigmoid", release) * ir.apply("tanh", cell)
    results = list(map(to_stored, [hidden, cell, joined, gates], node.outputs))
    for info, value in zip(node.inputs[1::3], results, strict=False):
        if info and info.variable:
            scope.variables.write_tensor(info, value)
    return results


OPERATORS = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": Operator(bidirectional_lstm, Operands.STORED, hybrid=True),
    "LSTM": Operator(lstm, Operands.STORED, hybrid=True),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Operator(unidirectional_lstm, Operands.STORED, hybrid=True),
}
