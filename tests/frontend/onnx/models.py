"""Builds small ONNX models in memory."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.harness import assert_matches_cpu

OLD_ONNX = onnx.defs.onnx_opset_version() < 29
"""Whether the package is from before 1.24, and so lacks some of the operators that gpuc has."""


class Model:
    """`m.Conv(x, weights, pads=...)` adds a node and gives its output's name. Arrays become initializers."""

    def __init__(self, opset=18):
        self.opset, self.feeds = opset, {}
        self.graph = onnx.GraphProto(name="test")

    def input(self, array, shape=None, name=None):
        name = name or f"x{len(self.feeds)}"
        self.feeds[name] = array
        self.graph.input.append(declare(name, array.dtype, array.shape if shape is None else shape))
        return name

    def node(self, op_type, *inputs, outputs=1, **attributes):
        names = [f"{op_type}{len(self.graph.node)}_{n}" for n in range(outputs)]
        self.graph.node.append(helper.make_node(op_type, map(self._name, inputs), names, **attributes))
        return names[0] if outputs == 1 else names

    def __getattr__(self, op_type):
        return lambda *inputs, **attributes: self.node(op_type, *inputs, **attributes)

    def proto(self, *outputs, functions=()):
        domains = {node.domain for node in self.graph.node} | {function.domain for function in functions}
        opsets = [helper.make_opsetid(domain, 1 if domain else self.opset) for domain in sorted(domains | {""})]
        model = helper.make_model(self.graph, opset_imports=opsets, ir_version=10, functions=functions)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return model

    def bytes(self, *outputs, **extras):
        return self.proto(*outputs, **extras).SerializeToString()

    def check(self, *outputs, functions=(), **options):
        """gpuc agrees with ONNX Runtime on these outputs."""
        assert_matches_cpu(self.bytes(*outputs, functions=functions), self.feeds, **options)

    def _name(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        array = np.asarray(operand)
        if array.dtype == np.float64 and not isinstance(operand, np.ndarray):
            array = array.astype(np.float32)
        self.graph.initializer.append(numpy_helper.from_array(array, f"c{len(self.graph.initializer)}"))
        return self.graph.initializer[-1].name


def declare(name, dtype, shape=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def check_node(op_type, x, *constants, opset=18, tolerance=1e-4, steps=0, **attributes):
    """gpuc agrees with ONNX Runtime on one node, whose first input is given at run time."""
    m = Model(opset)
    outputs = m.node(op_type, m.input(x), *constants, **attributes)
    m.check(*([outputs] if isinstance(outputs, str) else outputs), tolerance=tolerance, steps=steps)


def subgraph(text):
    return onnx.parser.parse_graph(text)
