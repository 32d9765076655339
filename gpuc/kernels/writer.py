"""Writes indented GLSL, naming each value once in its scope."""

from collections import ChainMap, Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuc.ir import Expr
from gpuc.ir.index import Atom, variable

LANE = variable("lane", 4)
"""An index that holds this stands for four elements, which are computed as one vector."""


def is_wide(*index: Expr) -> bool:
    return any("lane" in expr.variables for expr in index)


def at_lane(expr: Expr, lane: int) -> Expr:
    return expr.substitute({"lane": Expr(constant=lane)})


def aligned_quad(expr: Expr) -> Expr | None:
    """`q` if the expression is `4 * q + LANE`."""
    quad, lane = divmod(expr, 4)
    return quad if lane == LANE and not is_wide(quad) else None


def glsl_type(dtype: np.dtype, wide: bool) -> str:
    return ("vec4" if wide else "float") if dtype.kind == "f" else ("ivec4" if wide else "int")


def literal(value: Any, dtype: np.dtype) -> str:
    if dtype.kind != "f":
        text = str(min(max(int(value), -(1 << 31)), (1 << 31) - 1))
    else:
        with np.errstate(over="ignore"):
            value = np.float32(value)
        text = str(value) if np.isfinite(value) else f"uintBitsToFloat({int(value.view(np.uint32)):#x}u)"
    return f"({text})" if text[0] == "-" else text


@dataclass(frozen=True)
class Value:
    """A name or a literal: a scalar, or if `wide`, a vector of four."""

    code: str
    dtype: np.dtype
    wide: bool = False

    def widened(self, wide: bool = True) -> str:
        return f"{glsl_type(self.dtype, True)}({self.code})" if wide and not self.wide else self.code

    def lane(self, lane: int) -> "Value":
        return Value(f"{self.code}.{'xyzw'[lane]}", self.dtype) if self.wide else self


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.functions: dict[str, None] = {}
        self.extensions: set[str] = set()
        self.known: ChainMap[Hashable, Any] = ChainMap()
        """What has been computed in the open scopes."""
        self._counts: Counter[str] = Counter()

    def line(self, text: str) -> None:
        self.lines.append("    " * len(self.known.maps) + text)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents
        self.line("}")

    @contextmanager
    def when(self, *conditions: str) -> Iterator[None]:
        if conditions:
            with self.block(f"if ({' && '.join(conditions)})"):
                yield
        else:
            yield

    @contextmanager
    def loop(self, prefix: str, count: int) -> Iterator[Expr]:
        if count == 1:
            yield Expr()
        else:
            name = self.name(prefix)
            with self.block(f"for (int {name} = 0; {name} < {count}; {name}++)"):
                yield variable(name, count)

    def barrier(self) -> None:
        self.line("memoryBarrierShared();")
        self.line("barrier();")

    def name(self, prefix: str) -> str:
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix]}"

    def declare(self, type_name: str, code: str, prefix: str = "v") -> str:
        if (type_name, code) not in self.known:
            self.known[type_name, code] = name = self.name(prefix)
            self.line(f"{type_name} {name} = {code};")
        return self.known[type_name, code]

    def let(self, code: str, dtype: np.dtype, wide: bool) -> Value:
        return Value(self.declare(glsl_type(dtype, wide), code), dtype, wide)

    def variable(self, prefix: str, initial: Value) -> Value:
        """A value that is assigned to later."""
        name = self.name(prefix)
        self.line(f"{glsl_type(initial.dtype, initial.wide)} {name} = {initial.code};")
        return Value(name, initial.dtype, initial.wide)

    def join(self, lanes: list[Value]) -> Value:
        dtype = lanes[0].dtype
        return self.let(f"{glsl_type(dtype, True)}({', '.join(lane.code for lane in lanes)})", dtype, True)

    def index(self, expr: Expr) -> str:
        return expr.format(self._atom)

    def pick(self, options: Sequence[str], index: Expr) -> str:
        """One of a few values. To index a vector by a variable, drivers would copy it to memory."""
        if index.low == index.high:
            return options[index.low]
        name = self.declare("int", self.index(index), "i")
        return f"({''.join(f'{name} == {n} ? {each} : ' for n, each in enumerate(options[:-1]))}{options[-1]})"

    def below(self, expr: Expr, limit: int) -> list[str]:
        """The condition that a scalar, which is not negative, is below a limit: none if it always is."""
        return [f"{self.index(expr)} < {limit}"] if expr.high >= limit else []

    def _atom(self, atom: Atom) -> str:
        if atom.kind == "variable":
            return "ivec4(0, 1, 2, 3)" if atom.text == "lane" else atom.text
        operand, n = self.index(atom.operand), atom.arguments[0]
        if atom.kind == "clamp":
            code = f"clamp({operand}, {n}, {atom.arguments[1]})"
        else:
            if n & (n - 1):
                # Unsigned division by a constant is a multiplication and a shift; signed division needs more.
                signed, unsigned = ("ivec4", "uvec4") if is_wide(atom.operand) else ("int", "uint")
                code = f"{signed}({unsigned}({operand}) {'/' if atom.kind == 'div' else '%'} {n}u)"
            else:
                operand = operand if operand.isidentifier() else f"({operand})"
                code = f"{operand} >> {n.bit_length() - 1}" if atom.kind == "div" else f"{operand} & {n - 1}"
        return self.declare("ivec4" if is_wide(atom.operand) else "int", code, "i")
