"""The recurrent layers that have no gates. Their state is in a variable tensor, which lasts from run to run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpuc import ir
from gpuc.frontend.tflite.integer import dynamic_range
from gpuc.frontend.tflite.model import Node, TensorInfo
from gpuc.frontend.tflite.operators.base import Operator
from gpuc.frontend.tflite.operators.elementwise import activate
from gpuc.frontend.tflite.operators.layers import add_bias, dense
from gpuc.frontend.tflite.values import to_real, to_stored
from gpuc.ir import Tensor
from gpuc.ir.limits import count_steps
from gpuc.ops.movement import expand_dims, slice_axes, stack, unstack

if TYPE_CHECKING:
    from gpuc.frontend.tflite.lowering import Scope


def round_rows(x: Tensor, weights: TensorInfo | None, node: Node) -> Tensor:
    """What a recurrent layer in floats multiplies by these weights."""
    if node.outputs[0].quantization:
        return x
    return dynamic_range(x, weights, x.shape[-1], node.options["asymmetric_quantize_inputs"])


def time_steps(x: Tensor, axis: int) -> list[Tensor]:
    """A matrix is a sequence of one step."""
    x = ir.with_rank(x, 3)
    count_steps(x.shape[axis])
    return unstack(x, axis)


def rnn(
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    bias: Tensor,
    hidden: Tensor,
    *,
    node: Node,
    scope: Scope,
    fused_activation_function: int,
    time_major: bool = True,
) -> Tensor:
    """A sequence, or with a matrix for input one step."""
    axis, outputs = 0 if time_major else 1, []
    for driven in time_steps(dense(round_rows(x, node.inputs[1], node), weights, bias), axis):
        hidden = round_rows(hidden, node.inputs[2], node)
        hidden = activate(driven + dense(hidden, recurrent), fused_activation_function)
        outputs.append(hidden)
    scope.variables.write_tensor(node.inputs[4], hidden)
    return stack(outputs, axis) if x.rank == 3 else hidden


def svdf(
    x: Tensor,
    features: Tensor,
    taps: Tensor,
    bias: Tensor | None,
    memory: Tensor,
    *,
    node: Node,
    scope: Scope,
    rank: int,
) -> Tensor:
    """Each unit sums `rank` filters, and each filter weighs the recent values of one feature."""
    older = slice_axes(ir.reshape(memory, (x.shape[0], *taps.shape)), {2: slice(1, None)})
    info = node.inputs[4]
    assert info
    newest = dense(round_rows(x, node.inputs[1], node), features)
    stored = to_stored(ir.concat([older, expand_dims(newest, 2)], 2), info)
    scope.variables.write_tensor(info, stored)
    weighed = ir.reshape(to_real(stored, info) * taps, (x.shape[0], -1, rank * taps.shape[1]))
    return add_bias(ir.reduce("add", weighed, [2]), bias)


OPERATORS = {
    "RNN": Operator(rnn, hybrid=True),
    "SVDF": Operator(svdf, hybrid=True),
    "UNIDIRECTIONAL_SEQUENCE_RNN": Operator(rnn, hybrid=True),
}
