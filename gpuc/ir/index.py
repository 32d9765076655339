"""Integer expressions over bounded variables, simplified as they are built.

Index maps are written in these, so that composing maps cancels their divisions, and so that the kernels can prove an
access in bounds, aligned or local to a row. Division and remainder round down, as Python's do.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import gcd, prod
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True, order=True)
class Atom:
    """A variable, or a quotient, remainder or clamp of `operand`. Equal text means an equal value."""

    text: str
    low: int = field(compare=False)
    high: int = field(compare=False)
    kind: Literal["variable", "div", "mod", "clamp"] = field(default="variable", compare=False)
    operand: Expr = field(default=None, compare=False)  # type: ignore[assignment]
    arguments: tuple[int, ...] = field(default=(), compare=False)

    def expr(self) -> Expr:
        return Expr((), self.low) if self.low == self.high else Expr(((self, 1),))


@dataclass(frozen=True)
class Expr:
    """A constant plus a sum of atoms, each with an integer coefficient."""

    terms: tuple[tuple[Atom, int], ...] = ()
    constant: int = 0

    @cached_property
    def low(self) -> int:
        return self.constant + sum(c * (atom.low if c > 0 else atom.high) for atom, c in self.terms)

    @cached_property
    def high(self) -> int:
        return self.constant + sum(c * (atom.high if c > 0 else atom.low) for atom, c in self.terms)

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*({a.text} if a.kind == "variable" else a.operand.variables for a, _ in self.terms))

    def within(self, extent: int) -> bool:
        return self.low >= 0 and self.high < extent

    def __add__(self, other: Expr | int) -> Expr:
        return total([self, other])

    __radd__ = __add__

    def __mul__(self, factor: int) -> Expr:
        factor = int(factor)
        return Expr(tuple((atom, c * factor) for atom, c in self.terms), self.constant * factor) if factor else Expr()

    __rmul__ = __mul__

    def __sub__(self, other: Expr | int) -> Expr:
        return self + other * -1

    def __rsub__(self, other: int) -> Expr:
        return self * -1 + other

    def __floordiv__(self, divisor: int) -> Expr:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> Expr:
        return divmod(self, divisor)[1]

    def __divmod__(self, divisor: int) -> tuple[Expr, Expr]:
        divisor = int(divisor)
        whole, rest = self._split(divisor)
        # GLSL leaves / and % undefined on negative numbers, so what remains to divide starts at zero or above.
        shift = rest.low // divisor
        whole, rest = whole + shift, rest - shift * divisor
        if rest.high < divisor:
            return whole, rest
        for factor in rest._common_factors(divisor):
            coarse, fine = rest._split(factor)
            if fine.within(factor):
                quotient, remainder = divmod(coarse, divisor // factor)
                return whole + quotient, remainder * factor + fine
        return whole + rest._quotient(divisor), rest._remainder(divisor)

    def clamp(self, low: int, high: int) -> Expr:
        if low <= self.low and self.high <= high:
            return self
        least, most = (int(min(max(bound, low), high)) for bound in (self.low, self.high))
        return Atom(f"clamp({self}, {least}, {most})", least, most, "clamp", self, (least, most)).expr()

    def rejoined(self) -> Expr:
        """With each `x // d * d + x % d` turned back into `x`."""
        coefficients = dict(self.terms)
        for atom, c in self.terms:
            if atom.kind == "mod":
                upper = atom.operand // atom.arguments[0] * (atom.arguments[0] * c)
                if upper.terms and all(coefficients.get(a) == k for a, k in upper.terms):
                    return (self - upper + (atom.operand - atom.expr()) * c).rejoined()
        return self

    def substitute(self, values: Mapping[str, Expr]) -> Expr:
        if self.variables.isdisjoint(values):
            return self
        return total([self.constant, *(_apply(atom, values) * c for atom, c in self.terms)]).rejoined()

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """The value for integers, or for NumPy arrays of them."""
        return sum((_evaluate(atom, values) * c for atom, c in self.terms), self.constant)

    def format(self, name: Callable[[Atom], str]) -> str:
        terms = sorted(self.terms, key=lambda term: -term[1])
        parts = [(c, name(atom) if abs(c) == 1 else f"{name(atom)} * {abs(c)}") for atom, c in terms]
        if self.constant or not parts:
            parts.append((self.constant, str(abs(self.constant))))
        text = "".join(f" {'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return text[3:] if text[1] == "+" else "-" + text[3:]

    def __repr__(self) -> str:
        return self.format(lambda atom: atom.text)

    def _split(self, factor: int) -> tuple[Expr, Expr]:
        """`coarse, fine` such that this is `coarse * factor + fine`."""
        coarse = tuple((atom, c // factor) for atom, c in self.terms if c % factor == 0)
        fine = tuple((atom, c) for atom, c in self.terms if c % factor)
        return Expr(coarse, self.constant // factor), Expr(fine, self.constant % factor)

    def _common_factors(self, divisor: int) -> Iterator[int]:
        for size in sorted({abs(c) for _, c in self.terms}, reverse=True):
            if (divisor := gcd(divisor, size)) > 1:
                yield divisor

    def _lone(self, kind: str) -> Atom | None:
        if len(self.terms) == 1 and not self.constant and self.terms[0][1] == 1 and self.terms[0][0].kind == kind:
            return self.terms[0][0]
        return None

    def _quotient(self, divisor: int) -> Expr:
        if inner := self._lone("div"):
            return inner.operand // (inner.arguments[0] * divisor)
        text = f"(({self}) // {divisor})"
        return Atom(text, self.low // divisor, self.high // divisor, "div", self, (divisor,)).expr()

    def _remainder(self, divisor: int) -> Expr:
        if (inner := self._lone("mod")) and inner.arguments[0] % divisor == 0:
            return inner.operand % divisor
        return Atom(f"(({self}) % {divisor})", 0, divisor - 1, "mod", self, (divisor,)).expr()


Index = tuple[Expr, ...]
ZERO = Expr()


def variable(name: str, extent: int, start: int = 0) -> Expr:
    """A variable that takes the `extent` values from `start`."""
    return Atom(name, start, start + extent - 1).expr()


def axes_of(shape: Sequence[int]) -> Index:
    """The variables that index a tensor's elements."""
    return tuple(variable(f"i{axis}", extent) for axis, extent in enumerate(shape))


def total(parts: Iterable[Expr | int]) -> Expr:
    coefficients: dict[Atom, int] = {}
    constant = 0
    for part in parts:
        if isinstance(part, Expr):
            constant += part.constant
            for atom, c in part.terms:
                coefficients[atom] = coefficients.get(atom, 0) + c
        else:
            constant += int(part)
    return Expr(tuple(sorted(term for term in coefficients.items() if term[1])), constant)


def flatten(index: Sequence[Expr], shape: Sequence[int]) -> Expr:
    """The row-major position of an index."""
    return total(i * prod(shape[axis + 1 :]) for axis, i in enumerate(index)).rejoined()


def unflatten(position: Expr, shape: Sequence[int]) -> Index:
    """The index at a row-major position. A position past the end overflows the first axis longer than 1."""
    index = []
    for axis in reversed(range(len(shape))):
        if prod(shape[:axis]) == 1 and shape[axis] > 1:
            position, digit = ZERO, position
        else:
            position, digit = divmod(position, shape[axis])
        index.append(digit)
    return tuple(reversed(index))


def _apply(atom: Atom, values: Mapping[str, Expr]) -> Expr:
    if atom.kind == "variable":
        return values.get(atom.text, atom.expr())
    operand = atom.operand.substitute(values)
    if atom.kind == "clamp":
        return operand.clamp(*atom.arguments)
    return divmod(operand, atom.arguments[0])[atom.kind == "mod"]


def _evaluate(atom: Atom, values: Mapping[str, Any]) -> Any:
    if atom.kind == "variable":
        return values[atom.text]
    operand = atom.operand.evaluate(values)
    if atom.kind == "clamp":
        return np.clip(operand, atom.arguments[0], atom.arguments[1])
    return operand // atom.arguments[0] if atom.kind == "div" else operand % atom.arguments[0]
