"""Random graphs, with branches, shared tensors and inner tensors as outputs, agree with LiteRT."""

from math import prod

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.frontend.tflite.builder import RELU, RELU6, SAME, VALID, Builder
from tests.harness import noise

CHANNELS = 1, 3, 4, 5, 8, 13


class Grower:
    """Each method adds an operator on the image `x`, and returns the result and its shape."""

    def __init__(self, rng):
        self.rng, self.m = rng, Builder()
        shape = (rng.choice([1, 1, 2]), rng.randint(1, 9), rng.randint(1, 11), rng.choice(CHANNELS))
        self.images = [(self.m.input(*shape), shape)]

    def weights(self, *shape):
        return noise(*shape, seed=len(self.images)) / prod(shape[1:]) ** 0.5

    def window(self, shape):
        sizes = [self.rng.randint(1, 3) for _ in range(2)]
        strides = [self.rng.choice([1, 1, 2]) for _ in range(2)]
        padding = self.rng.choice([SAME, VALID]) if min(shape[1:3]) >= max(sizes) else SAME
        steps = [
            (n - (k if padding == VALID else 1)) // s + 1 for n, k, s in zip(shape[1:3], sizes, strides, strict=True)
        ]
        activation = self.rng.choice([0, RELU, RELU6])
        return (
            sizes,
            steps,
            {"stride_h": strides[0], "stride_w": strides[1], "padding": padding, "activation": activation},
        )

    def convolution(self, x, shape):
        (sizes, steps, options), n = self.window(shape), self.rng.choice(CHANNELS)
        return self.m.op("CONV_2D", x, self.weights(n, *sizes, shape[3]), noise(n), **options), (shape[0], *steps, n)

    def depthwise(self, x, shape):
        (sizes, steps, options), repeat = self.window(shape), self.rng.choice([1, 1, 2])
        n = shape[3] * repeat
        y = self.m.op("DEPTHWISE_CONV_2D", x, self.weights(1, *sizes, n), noise(n), depth_multiplier=repeat, **options)
        return y, (shape[0], *steps, n)

    def pool(self, x, shape):
        (height, width), steps, options = self.window(shape)
        name = self.rng.choice(["MAX_POOL_2D", "AVERAGE_POOL_2D"])
        return self.m.op(name, x, filter_height=height, filter_width=width, **options), (shape[0], *steps, shape[3])

    def resize(self, x, shape):
        size = [self.rng.choice([min(2 * n, 16), self.rng.randint(1, 12)]) for n in shape[1:3]]
        mode = self.rng.choice([{}, {"align_corners": True}, {"half_pixel_centers": True}])
        name = self.rng.choice(["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
        return self.m.op(name, x, size, **mode), (shape[0], *size, shape[3])

    def pad(self, x, shape):
        pads = [[0, 0], *([self.rng.choice([0, 0, 1, 2]) for _ in range(2)] for _ in range(3))]
        return self.m.op("PAD", x, pads), tuple(n + sum(pair) for n, pair in zip(shape, pads, strict=True))

    def crop(self, x, shape):
        starts = [self.rng.randrange(n) // 2 for n in shape]
        return self.m.op("SLICE", x, starts, [-1] * 4), tuple(n - at for n, at in zip(shape, starts, strict=True))

    def concatenation(self, x, shape):
        axis = self.rng.choice([0, 1, 2, 3, 3, 3])
        fitting = [(y, s) for y, s in self.images if s[:axis] + s[axis + 1 :] == shape[:axis] + shape[axis + 1 :]]
        y, other = self.rng.choice(fitting)
        return self.m.op("CONCATENATION", x, y, axis=axis), (
            *shape[:axis],
            shape[axis] + other[axis],
            *shape[axis + 1 :],
        )

    def rearrangement(self, x, shape):
        order = self.rng.sample(range(4), 4)
        result = tuple(shape[axis] for axis in order)
        return self.m.op("TRANSPOSE", x, order) if self.rng.randint(0, 1) else self.m.op("RESHAPE", x, result), result

    def reduction(self, x, shape):
        axes, name = self.rng.choice([[1, 2], [3], [2], [0, 3]]), self.rng.choice(["MEAN", "SUM", "REDUCE_MAX"])
        return self.m.op(name, x, axes, keep_dims=True), tuple(1 if a in axes else n for a, n in enumerate(shape))

    def binary(self, x, shape):
        fitting = [y for y, other in self.images if all(m in (1, n) for m, n in zip(other, shape, strict=True))]
        operands = self.rng.sample([x, self.rng.choice([*fitting, noise(shape[3])])], 2)
        return self.m.op(self.rng.choice(["ADD", "SUB", "MUL", "MAXIMUM"]), *operands), shape

    def unary(self, x, shape):
        name = self.rng.choice(["RELU", "LOGISTIC", "HARD_SWISH", "SOFTMAX"])
        return self.m.op(name, x, **({"beta": 1.0} if name == "SOFTMAX" else {})), shape

    STEPS = (convolution, depthwise, binary) * 2 + (
        pool,
        resize,
        pad,
        crop,
        concatenation,
        rearrangement,
        reduction,
        unary,
    )


@settings(max_examples=30, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.randoms(use_true_random=True), st.integers(4, 12))
def test_random_graph(rng, length):
    grower, unused = Grower(rng), set()
    for _ in range(length):
        x, shape = rng.choice(grower.images[-3:])
        grower.images.append(rng.choice(Grower.STEPS)(grower, x, shape))
        unused = unused - {x} | {grower.images[-1][0]}
    grower.m.output(*(x for x, _ in grower.images[1:] if x in unused or rng.random() < 0.2))
    grower.m.check()
