"""Layers and operators that keep state from one run to the next."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import gpuc
from tests.frontend.tflite.builder import RELU, TANH, Builder
from tests.harness import assert_close, noise

BATCH, INPUTS, UNITS = 2, 5, 13


def check_runs(m, tolerance=1e-4, steps=0):
    """Several runs on changing inputs agree with LiteRT's, and do so again after a reset."""
    model = m.build()
    with gpuc.Session(gpuc.compile(model)) as session:
        for _ in range(2):
            cpu = Interpreter(
                model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            )
            cpu.allocate_tensors()
            for run in range(5):
                feeds = {name: noise(*x.shape, dtype=x.dtype, seed=run) for name, x in m.feeds.items()}
                for detail in cpu.get_input_details():
                    cpu.set_tensor(detail["index"], feeds[detail["name"]])
                cpu.invoke()
                want = {detail["name"]: cpu.get_tensor(detail["index"]) for detail in cpu.get_output_details()}
                assert_close(session.run(feeds), want, tolerance, steps)
            session.reset()


def lstm_parameters(make, features):
    """The 17 weights and biases, and the four norms. `make(kind, *shape)` gives each."""
    outputs = 3 if "projection" in features else UNITS

    def gates(kind, *shape, wanted=True):
        return [make(kind, *shape) if wanted and (n or "coupled" not in features) else None for n in range(4)]

    projection = [make("matrix", 3, UNITS), make("bias", 3)] if "projection" in features else [None, None]
    peepholes = gates("vector", UNITS, wanted="peepholes" in features)[:3]
    weights = gates("matrix", UNITS, INPUTS) + gates("matrix", UNITS, outputs)
    norms = gates("vector", UNITS, wanted="norm" in features)
    return weights + peepholes + gates("bias", UNITS) + projection, norms, outputs


def float_maker(m):
    return lambda kind, *shape: m.constant(noise(*shape, seed=len(m.graph.tensors)) * 0.6)


# LiteRT's integer kernel indexes peepholes by the projection's width, so it is no reference for the two together.
FEATURES = [(), ("peepholes",), ("coupled", "projection"), ("norm",)]


@pytest.mark.parametrize("features", FEATURES, ids="+".join)
def test_float_lstm(features):
    m = Builder()
    parameters, norms, outputs = lstm_parameters(float_maker(m), features)
    options = {"activation": TANH, "cell_clip": 0.9, "proj_clip": 0.7}
    name, shape, layout = {
        0: ("UNIDIRECTIONAL_SEQUENCE_LSTM", (BATCH, 3, INPUTS), {"time_major": False}),
        1: ("LSTM", (BATCH, INPUTS), {}),
    }.get(FEATURES.index(features), ("UNIDIRECTIONAL_SEQUENCE_LSTM", (3, BATCH, INPUTS), {"time_major": True}))
    state = m.variable(BATCH, outputs), m.variable(BATCH, UNITS)
    m.op(name, m.input(*shape), *parameters, *state, *norms, **options, **layout)
    check_runs(m)


@pytest.mark.parametrize("features", FEATURES, ids="+".join)
def test_integer_lstm(features):
    m = Builder()

    def make(kind, *shape):
        dtype, gain, scale = {
            "matrix": (np.int8, 1, 0.013),
            "vector": (np.int16, 300, 3e-5),
            "bias": (np.int32, 20, 3e-5 / 1024),
        }[kind]
        return m.constant(noise(*shape, dtype=dtype, seed=len(m.graph.tensors)).clip(-127) * gain, quant=(scale, 0))

    parameters, norms, outputs = lstm_parameters(make, features)
    hidden = 0.0077, -4
    state = (
        m.variable(BATCH, outputs, dtype=np.int8, quant=hidden),
        m.variable(BATCH, UNITS, dtype=np.int16, quant=(2**-11, 0)),
    )
    inner = [m.tensor([0], np.int16, (7e-4, 0)) for _ in range(4)] + [
        m.tensor([0], np.int8, (0.0081, 3) if "projection" in features else hidden)
    ]
    x = m.input(2, BATCH, INPUTS, dtype=np.int8, quant=(0.021, 11))
    options = {"activation": TANH, "cell_clip": 1.5, "proj_clip": 0.9, "time_major": True, "intermediates": inner}
    m.op("UNIDIRECTIONAL_SEQUENCE_LSTM", x, *parameters, *state, *norms, quant=hidden, **options)
    # gpuc normalises in floats, where LiteRT first rounds each gate's mean and deviation to whole numbers.
    check_runs(m, steps=3 if "norm" in features else 0)


@pytest.mark.parametrize("asymmetric", [False, True])
def test_dynamic_range(asymmetric):
    m = Builder()

    def make(kind, *shape):
        if kind == "bias":
            return noise(*shape)
        return m.constant(noise(*shape, dtype=np.int8, seed=len(m.graph.tensors)).clip(-127), quant=(0.006, 0))

    x, options = m.input(BATCH, INPUTS), {"activation": TANH, "asymmetric_quantize_inputs": asymmetric}
    parameters, _, outputs = lstm_parameters(make, ("projection",))
    m.op("LSTM", x, *parameters, m.variable(BATCH, outputs), m.variable(BATCH, UNITS), **options)
    weights = make("matrix", UNITS, INPUTS), make("matrix", UNITS, UNITS), noise(UNITS)
    m.op("RNN", x, *weights, m.variable(BATCH, UNITS), **options)
    m.op("SVDF", x, make("matrix", 6, INPUTS), make("matrix", 6, 4), noise(3), m.variable(BATCH, 24), rank=2, **options)
    check_runs(m)


@pytest.mark.parametrize("merged", [False, True])
def test_bidirectional_lstm(merged):
    m = Builder()
    forward, backward = (lstm_parameters(float_maker(m), ())[0] for _ in range(2))
    state = [m.variable(BATCH, UNITS) for _ in range(4)]
    options = {"activation": TANH, "merge_outputs": merged, "time_major": merged, "out": [np.float32] * (2 - merged)}
    m.op("BIDIRECTIONAL_SEQUENCE_LSTM", m.input(2, BATCH, INPUTS), *forward, *backward, *state, *[None] * 9, **options)
    check_runs(m)


def test_basic_lstm():
    m = Builder()
    weights, bias = noise(4 * UNITS, INPUTS + UNITS), noise(4 * UNITS)
    operands = m.input(BATCH, INPUTS), m.input(BATCH, UNITS), weights, bias, m.input(BATCH, UNITS)
    m.output(*m.op("LSTM", *operands, kernel_type=1, activation=TANH, out=[np.float32] * 4)[:2])
    check_runs(m)


def test_layers_without_gates():
    m = Builder()
    weights = noise(UNITS, INPUTS), noise(UNITS, UNITS) * 0.2, noise(UNITS)
    x = m.input(BATCH, INPUTS)
    m.op("RNN", x, *weights, m.variable(BATCH, UNITS), activation=RELU)
    m.op("UNIDIRECTIONAL_SEQUENCE_RNN", m.input(BATCH, 3, INPUTS), *weights, m.variable(BATCH, UNITS), activation=TANH)
    m.op("SVDF", x, noise(6, INPUTS), noise(6, 4), noise(3), m.variable(BATCH, 24), rank=2, activation=RELU)
    check_runs(m)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_resource_variables(dtype):
    """A ring of the latest frames, as streaming audio models keep."""

    def handle(graph):
        ref = graph.op("VAR_HANDLE", shared_name="ring", container="")
        graph.graph.tensors[ref.index].type = 13
        return ref

    m, quant = Builder(), (0.1, -7) if dtype == np.int8 else None
    start = m.subgraph()
    start.op("ASSIGN_VARIABLE", handle(start), start.constant(noise(3, 5, dtype=dtype), quant=quant), out=[])
    m.op("CALL_ONCE", init_subgraph_index=start.index, out=[])
    ring, x = handle(m), m.input(1, 5, dtype=dtype, quant=quant)
    frames = m.op("CONCATENATION", m.op("READ_VARIABLE", ring, like=x, shape=(3, 5)), x, axis=0)
    m.op("ASSIGN_VARIABLE", ring, m.op("SLICE", frames, [1, 0], [3, 5]), out=[])
    m.output(frames)
    check_runs(m)
