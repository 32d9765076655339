"""The intermediate representation: tensors of static shape and any rank, made by a few primitives."""

from gpuc.ir.graph import Graph, Landmark, Port, State, ancestors, count_uses, evaluate, value_of
from gpuc.ir.index import Expr, Index, flatten, unflatten
from gpuc.ir.limits import reserve
from gpuc.ir.primitives import Concat, Constant, Contract, Input, Map, Reduce, Reshape, Shape, Transpose, View
from gpuc.ir.structure import broadcast_to, concat, contract, normalize_axis, reduce, transpose, view
from gpuc.ir.tensor import (
    Operand,
    Tensor,
    apply,
    bit_cast,
    broadcast_shapes,
    cast,
    constant,
    placeholder,
    reshape,
    source_ops,
    with_rank,
)

__all__ = [
    "Concat", "Constant", "Contract", "Expr", "Graph", "Index", "Input", "Landmark", "Map", "Operand", "Port", "Reduce",
    "Reshape", "Shape", "State", "Tensor", "Transpose", "View", "ancestors", "apply", "bit_cast", "broadcast_shapes",
    "broadcast_to", "cast", "concat", "constant", "contract", "count_uses", "evaluate", "flatten", "normalize_axis",
    "placeholder", "reduce", "reserve", "reshape", "source_ops", "transpose", "unflatten", "value_of", "view",
    "with_rank",
]  # fmt: skip
