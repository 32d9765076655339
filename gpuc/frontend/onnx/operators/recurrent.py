"""RNN, GRU and LSTM, unrolled. The inputs of all steps are projected at once."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from gpuc import ir
from gpuc.frontend.onnx.operands import choose, full, known
from gpuc.frontend.onnx.operators import pointwise
from gpuc.ir import Tensor
from gpuc.ir.limits import count_steps
from gpuc.ops import math
from gpuc.ops.movement import expand_dims, move_axis, split, stack, unstack

Activation = Callable[[Tensor], Tensor]
Step = Callable[..., Sequence[Tensor]]
"""From one step's projected input and the states before it, the states after it. The first is the output."""


_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], Sequence[str]]] = {
    "relu": (math.relu, []),
    "tanh": (pointwise.row("tanh"), []),
    "sigmoid": (pointwise.row("sigmoid"), []),
    "affine": (pointwise.affine, ["alpha", "beta"]),
    "leakyrelu": (pointwise.leaky_relu, ["alpha"]),
    "thresholdedrelu": (pointwise.thresholded_relu, ["alpha"]),
    "scaledtanh": (pointwise.scaled_tanh, ["alpha", "beta"]),
    "hardsigmoid": (pointwise.hard_sigmoid, ["alpha", "beta"]),
    "elu": (math.elu, ["alpha"]),
    "softsign": (pointwise.softsign, []),
    "softplus": (pointwise.softplus, []),
}


def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def cell(_: int, weights: Tensor, bias: Tensor, bound: Activation, f: Activation) -> Step:
        return lambda projected, h: [f(bound(math.matmul(h, weights) + bias + projected))]

    return _unroll(cell, ["Tanh"], x, w, r, b, sequence_lens, [initial_h], **attributes)


def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def cell(_: int, weights: Tensor, bias: Tensor, bound: Activation, f: Activation, g: Activation) -> Step:
        sizes = [2 * weights.shape[0], weights.shape[0]]
        (gate_weights, new_weights), (gate_bias, new_bias) = split(weights, sizes, -1), split(bias, sizes, -1)

        def step(projected: Tensor, h: Tensor) -> list[Tensor]:
            gates, new = split(projected, sizes, -1)
            if linear_before_reset:
                recurrent_gates, recurrent = split(math.matmul(h, weights) + bias, sizes, -1)
            else:
                recurrent_gates = math.matmul(h, gate_weights) + gate_bias
            update, reset = (f(bound(a + b)) for a, b in zip(_parts(gates, 2), _parts(recurrent_gates, 2), strict=True))
            new += reset * recurrent if linear_before_reset else math.matmul(reset * h, new_weights) + new_bias
            return [(1 - update) * g(bound(new)) + update * h]

        return step

    return _unroll(cell, ["Sigmoid", "Tanh"], x, w, r, b, sequence_lens, [initial_h], **attributes)


def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def cell(direction: int, weights: Tensor, bias: Tensor, bound: Activation, *activations: Activation) -> Step:
        f, g, squash = activations
        peepholes = [] if p is None else _parts(unstack(p)[direction], 3)

        def step(projected: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
            sums = _parts(math.matmul(h, weights) + bias + projected, 4)

            def gate(n: int, c: Tensor) -> Tensor:
                return f(bound(sums[n] + peepholes[n] * c if peepholes else sums[n]))

            admit = gate(0, c)
            c = (1 - admit if input_forget else gate(2, c)) * c + admit * g(bound(sums[3]))
            return [gate(1, c) * squash(c), c]

        return step

    return _unroll(cell, ["Sigmoid", "Tanh", "Tanh"], x, w, r, b, sequence_lens, [initial_h, initial_c], **attributes)


def _unroll(
    cell: Callable[..., Step],
    default_activations: Sequence[str],
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    sequence_lens: Tensor | None,
    initial: Sequence[Tensor | None],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    """`cell` makes the step for one direction, from its index, recurrent weights, recurrent bias and activations."""
    orders = choose("direction", direction, {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]})
    x = move_axis(x, layout, 0)
    (steps, batch, _), (directions, width, hidden) = x.shape, r.shape
    count_steps(steps)
    if sequence_lens is not None and sequence_lens.static and known(sequence_lens).min() >= steps:
        sequence_lens = None
    zeros = full((directions, batch, hidden), 0, x.dtype)
    starts = [unstack(zeros if state is None else move_axis(state, layout, 0)) for state in initial]
    biases = unstack(full((directions, 2 * width), 0, x.dtype) if b is None else b)
    functions = _activations(activations or [*default_activations] * 2, activation_alpha, activation_beta)
    bound = partial(pointwise.clip, min=None if clip is None else -clip, max=clip)

    outputs, finals = [], []
    for n, (order, inward, recurrent) in enumerate(zip(orders, unstack(w), unstack(r), strict=True)):
        input_bias, recurrent_bias = _parts(biases[n], 2)
        projected = unstack(math.matmul(x, move_axis(inward, 0, 1)) + input_bias)
        step = cell(
            n, move_axis(recurrent, 0, 1), recurrent_bias, bound, *(next(functions) for _ in default_activations)
        )
        states, sequence = [start[n] for start in starts], []
        for t in range(steps)[::order]:
            updated = list(step(projected[t], *states))
            sequence.append(updated[0])
            if sequence_lens is not None:
                live = expand_dims(sequence_lens, -1) > t
                sequence[-1] = ir.apply("where", live, updated[0], 0)
                updated = [ir.apply("where", live, new, old) for new, old in zip(updated, states, strict=True)]
            states = updated
        if sequence_lens is not None:  # As in ONNX Runtime, an empty sequence drops its initial state.
            states = [ir.apply("where", expand_dims(sequence_lens, -1) > 0, state, 0) for state in states]
        outputs.append(stack(sequence[::order], 0))
        finals.append(states)
    y = stack(outputs, 1)
    return move_axis(y, 2, 0) if layout else y, *(stack(states, layout) for states in zip(*finals, strict=True))


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> Iterator[Activation]:
    """Each activation that has an alpha or a beta takes the next one."""
    values = {"alpha": list(alphas), "beta": list(betas)}
    for name in names:
        function, parameters = choose("an activation", name.lower(), _ACTIVATIONS)
        yield partial(function, **{key: values[key].pop(0) for key in parameters if values[key]})


def _parts(x: Tensor, count: int) -> list[Tensor]:
    return split(x, [x.shape[-1] // count] * count, -1)
