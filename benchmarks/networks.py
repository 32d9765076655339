"""MobileNetV2 and ResNet-50 as .tflite files with seeded weights. Batch norms are taken as folded into the biases."""

from collections.abc import Callable

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.frontend.tflite.builder import RELU, RELU6, VALID, Builder, Ref

PIXEL_STEP, PIXEL_ZERO = 1 / 255, -128
"""How an int8 network takes pixels from 0 to 1."""


class Network:
    """Float, unless `quants` gives each activation's scale and zero point by its tensor's index."""

    def __init__(self, quants: dict[int, tuple[float, int]] | None = None) -> None:
        self.builder = Builder()
        self._quants = quants
        self._rng = np.random.default_rng(0)

    def image(self, batch: int, size: int) -> Ref:
        fields = {"dtype": np.int8, "quant": (PIXEL_STEP, PIXEL_ZERO)} if self._quants else {}
        return self.builder.input(batch, size, size, 3, name="image", **fields)

    def shape(self, x: Ref) -> list[int]:
        return self.builder.graph.tensors[x.index].shape

    def conv(self, x: Ref, channels: int, size: int = 1, stride: int = 1, activation: int = 0, gain: float = 1) -> Ref:
        depth = self.shape(x)[3]
        deviation = gain * np.sqrt((2 if activation else 1) / (size * size * depth))
        parameters = self._parameters(x, (channels, size, size, depth), 0, deviation)
        return self._window("CONV_2D", x, parameters, channels, stride, activation=activation)

    def depthwise(self, x: Ref, stride: int) -> Ref:
        channels = self.shape(x)[3]
        parameters = self._parameters(x, (1, 3, 3, channels), 3, np.sqrt(2 / 9))
        return self._window("DEPTHWISE_CONV_2D", x, parameters, channels, stride, depth_multiplier=1, activation=RELU6)

    def max_pool(self, x: Ref) -> Ref:
        return self._window("MAX_POOL_2D", x, [], self.shape(x)[3], 2, filter_height=3, filter_width=3)

    def add(self, x: Ref, y: Ref, activation: int = 0) -> Ref:
        return self._op("ADD", x, y, shape=self.shape(x), activation=activation)

    def classify(self, x: Ref) -> None:
        batch, size, _, channels = self.shape(x)
        window = {"filter_height": size, "filter_width": size, "stride_h": 1, "stride_w": 1, "padding": VALID}
        x = self.builder.op("AVERAGE_POOL_2D", x, shape=(batch, 1, 1, channels), **window)
        self.builder.op("RESHAPE", self.conv(x, 1000), [-1, 1000], shape=(batch, 1000), new_shape=[-1, 1000])

    def _parameters(self, x: Ref, shape: tuple[int, ...], axis: int, deviation: float) -> list[Ref]:
        weights = self._rng.standard_normal(shape, np.float32) * np.float32(deviation)
        bias = self._rng.standard_normal(shape[axis], np.float32) / 16
        if not self._quants:
            return [self.builder.constant(weights), self.builder.constant(bias)]
        steps = np.abs(weights).max(tuple({0, 1, 2, 3} - {axis}), keepdims=True) / 127
        bias_steps = steps.ravel() * x.quant[0]
        return [
            self.builder.constant(np.rint(weights / steps).astype(np.int8), quant=(steps, 0, axis)),
            self.builder.constant(np.rint(bias / bias_steps).astype(np.int32), quant=(bias_steps, 0)),
        ]

    def _window(self, name: str, x: Ref, parameters: list[Ref], channels: int, stride: int, **options: int) -> Ref:
        batch, size, _, _ = self.shape(x)
        shape = batch, size // stride, size // stride, channels
        return self._op(name, x, *parameters, shape=shape, stride_h=stride, stride_w=stride, **options)

    def _op(self, name: str, *operands: Ref, **options: object) -> Ref:
        quant = self._quants and self._quants[len(self.builder.graph.tensors)]
        return self.builder.op(name, *operands, quant=quant, **options)


Architecture = Callable[[Network, int], None]


def mobilenet_v2(net: Network, batch: int) -> None:
    x = net.conv(net.image(batch, 224), 32, 3, 2, RELU6)
    x = net.conv(net.depthwise(x, 1), 16)

    def block(x: Ref, channels: int, stride: int, gain: float) -> Ref:
        expanded = net.conv(x, 6 * net.shape(x)[3], activation=RELU6)
        return net.conv(net.depthwise(expanded, stride), channels, gain=gain)

    for channels, stride, residuals in (24, 2, 1), (32, 2, 2), (64, 2, 3), (96, 1, 2), (160, 2, 2), (320, 1, 0):
        x = block(x, channels, stride, 1)
        for _ in range(residuals):
            x = net.add(x, block(x, channels, 1, 0.3))
    net.classify(net.conv(x, 1280, activation=RELU6))


def resnet50(net: Network, batch: int) -> None:
    """With the strides on the 3x3 convolutions, as in torchvision."""
    x = net.max_pool(net.conv(net.image(batch, 224), 64, 7, 2, RELU))

    def bottleneck(x: Ref, width: int, stride: int) -> Ref:
        narrow = net.conv(net.conv(x, width, activation=RELU), width, 3, stride, RELU)
        return net.conv(narrow, 4 * width, gain=0.3)

    for width, stride, identities in (64, 1, 2), (128, 2, 3), (256, 2, 5), (512, 2, 2):
        x = net.add(bottleneck(x, width, stride), net.conv(x, 4 * width, stride=stride), RELU)
        for _ in range(identities):
            x = net.add(bottleneck(x, width, 1), x, RELU)
    net.classify(x)


def one_layer(net: Network, batch: int) -> None:
    net.conv(net.image(batch, 8), 4, 3)


def as_float(architecture: Architecture, batch: int = 1) -> bytes:
    net = Network()
    architecture(net, batch)
    return net.builder.build()


def as_int8(architecture: Architecture, images: np.ndarray) -> bytes:
    """Weights have a scale for each channel, and activations span what the float network computes for `images`."""
    interpreter = Interpreter(
        model_content=as_float(architecture, len(images)),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=True,
    )
    tensors = [detail["index"] for detail in interpreter.get_tensor_details()]
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], images)
    interpreter.invoke()
    quants = {}
    for index in tensors:
        values = interpreter.get_tensor(index)
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        step = (high - low) / 255
        quants[index] = step, round(-low / step) - 128
    net = Network(quants)
    architecture(net, 1)
    return net.builder.build()
