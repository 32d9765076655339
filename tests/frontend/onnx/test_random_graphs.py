"""Random graphs, with branches, shared tensors and inner tensors as outputs, against ONNX Runtime."""

from math import prod

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.frontend.onnx.models import Model
from tests.harness import noise, run_reference

CHANNELS = [1, 3, 4, 5, 8, 13]


class Grower:
    """Each method adds a layer on a tensor of rank 4. ONNX Runtime says what shape came out."""

    def __init__(self, random):
        self.m, self.random, self.pick = Model(19), random, random.choice
        shape = (self.pick([1, 1, 2]), self.pick(CHANNELS), random.randint(1, 11), random.randint(1, 11))
        self.shapes = {self.m.input(noise(*shape)): shape}

    def grow(self):
        names = list(self.shapes)
        x = self.pick([names[-1], names[-1], *names])
        y = self.pick(self.LAYERS)(self, x, self.shapes[x])
        shape = run_reference(self.m.bytes(y), self.m.feeds)[y].shape
        if prod(shape) < 20_000:
            self.shapes[y] = shape

    def weights(self, *shape, terms=1):
        return noise(*shape, seed=len(self.shapes)) / np.float32(terms**0.5)

    def window(self, shape, dilate=True):
        pads = [self.random.randint(0, 1) for _ in range(4)]
        sizes = [self.random.randint(1, min(n, 3)) for n in shape[2:]]
        dilations = [
            self.pick([1, 1, 2]) if dilate and 2 * k <= n else 1 for k, n in zip(sizes, shape[2:], strict=True)
        ]
        pads = [min(pad, k - 1) for pad, k in zip(pads, sizes * 2, strict=True)]
        return {
            "kernel_shape": sizes,
            "dilations": dilations,
            "pads": pads,
            "strides": [self.pick([1, 1, 2]) for _ in sizes],
        }

    def partner(self, x, fits):
        return self.pick([y for y, shape in self.shapes.items() if fits(shape)] or [x])

    def conv(self, x, shape):
        window, group = self.window(shape), self.pick([1, 1, shape[1], 2 - shape[1] % 2])
        outputs = self.pick(CHANNELS) if group == 1 else group * self.pick([1, 1, 2])
        size = (shape[1] // group, *window["kernel_shape"])
        return self.m.Conv(
            x, self.weights(outputs, *size, terms=prod(size)), self.weights(outputs), group=group, **window
        )

    def conv_transpose(self, x, shape):
        window = self.window(shape) | {"pads": [0] * 4}
        weights = self.weights(shape[1], self.pick(CHANNELS), *window["kernel_shape"], terms=shape[1] * 4)
        return self.m.ConvTranspose(x, weights, **window)

    def pool(self, x, shape):
        return self.m.node(self.pick(["MaxPool", "AveragePool"]), x, **self.window(shape, dilate=False))

    def resize(self, x, shape):
        sizes = [*shape[:2], self.random.randint(2, 13), self.random.randint(2, 13)]
        transform = self.pick(["half_pixel", "align_corners", "asymmetric"])
        mode = self.pick(["nearest", "linear"])
        return self.m.Resize(x, None, None, sizes, mode=mode, coordinate_transformation_mode=transform)

    def pad(self, x, shape):
        mode = self.pick(["constant", "edge", "reflect"])
        pads = [min(self.pick([0, 0, 1, 2]), n - 1 if mode == "reflect" else 2) for n in shape * 2]
        return self.m.Pad(x, pads, self.pick([0.0, 1.5]), mode=mode)

    def slice(self, x, shape):
        axis, step = self.random.randrange(4), self.pick([1, 2, -1])
        return self.m.Slice(x, [self.random.randrange(shape[axis])], [step * 1000], [axis], [step])

    def concat(self, x, shape):
        axis = self.pick([0, 1, 1, 2, 3])
        other = self.partner(x, lambda s: s[:axis] + s[axis + 1 :] == shape[:axis] + shape[axis + 1 :])
        return self.m.Concat(*self.pick([(x, other), (other, x, other)]), axis=axis)

    def transpose(self, x, shape):
        return self.m.Transpose(x, perm=self.random.sample(range(4), 4))

    def reshape(self, x, shape):
        return self.m.Reshape(
            x, self.pick([self.random.sample(shape, 4), [shape[0], shape[1], 1, -1], [1, -1, 1, shape[3]]])
        )

    def reduce(self, x, shape):
        axes = self.pick([[1], [2, 3], [3], [0, 2], [1, 2, 3]])
        return self.m.node(self.pick(["ReduceMean", "ReduceMax", "ReduceMin"]), x, axes)

    def softmax(self, x, shape):
        return self.m.Softmax(x, axis=self.pick([1, 2, 3]))

    def matmul(self, x, shape):
        if self.pick([False, True]):
            return self.m.MatMul(x, self.weights(shape[3], self.pick(CHANNELS), terms=shape[3]))
        return self.m.MatMul(self.m.Tanh(x), self.m.Transpose(self.m.Div(x, float(shape[3])), perm=[0, 1, 3, 2]))

    def batch_norm(self, x, shape):
        scale, bias, mean, variance = self.weights(4, shape[1])
        return self.m.BatchNormalization(x, scale, bias, mean, abs(variance) + 1)

    def activation(self, x, shape):
        return self.m.node(self.pick(["Relu", "Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Abs"]), x)

    def binary(self, x, shape):
        other = self.partner(x, lambda s: all(m in (1, n) for m, n in zip(s, shape, strict=True)))
        other = self.pick([other, other, self.weights(*(self.pick([1, n]) for n in shape))])
        return self.m.node(self.pick(["Add", "Sub", "Mul", "Max"]), *self.pick([(x, other), (other, x)]))

    LAYERS = (
        *(conv, binary) * 3, conv_transpose, pool, resize, pad, slice, concat, concat, transpose, reshape, reduce,
        softmax, matmul, batch_norm, activation, activation,
    )  # fmt: skip


@settings(max_examples=80, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.randoms(use_true_random=True), st.integers(2, 12))
def test_random_graphs(random, layers):
    grower = Grower(random)
    for _ in range(layers):
        grower.grow()
    *inner, last = grower.shapes
    grower.m.check(last, *(name for name in inner[1:] if random.random() < 0.3))
