"""What the user asks of a front end, and how that fixes the dimensions that a model leaves open."""

import logging
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from numbers import Integral

from gpuc.errors import ModelError
from gpuc.ir import Shape
from gpuc.ir.limits import check_size

Declared = Sequence[int | str | None] | None
"""An input's shape in the file: each dimension fixed, named or open. None if even the rank is open."""

_log = logging.getLogger("gpuc")


@dataclass(frozen=True)
class Request:
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    signature: str | None = None
    batch: int | None = None
    """Give every input this first dimension, if the file leaves that open."""
    rebatch: bool = False
    """Give it even if the file fixes it."""

    def input_shapes(self, declared: Mapping[str, Declared]) -> dict[str, Shape]:
        symbols = {n for shape in declared.values() for n in shape or () if isinstance(n, str)}
        for flag, what, given, known in (
            ("--shape", "input", self.shapes, declared),
            ("--dim", "dimension", self.dims, symbols),
        ):
            if unknown := [name for name in given if name not in known]:
                choices = ", ".join(map(repr, sorted(known))) or "none with a name"
                raise ModelError(f"{flag} names the {what} {unknown[0]!r}, but the model has {choices}.")
        shapes_given = [shape if isinstance(shape, Iterable) else [None] for shape in self.shapes.values()]
        if not all(isinstance(n, Integral) and int(n) >= 0 for n in chain(self.dims.values(), *shapes_given)):
            raise ModelError("--shape and --dim take whole lengths of zero or more.")

        dims = dict(self.dims)
        for name, given_shape in self.shapes.items():
            _check_fits(name, declared[name], given_shape)
            for n, length in zip(declared[name] or (), given_shape, strict=False):
                if isinstance(n, str) and _is_named(n):
                    dims.setdefault(n, length)
        for name, shape in declared.items():
            batch = _batch_axis(shape) if shape and name not in self.shapes else None
            if shape and batch is not None and isinstance(symbol := shape[batch], str) and _is_named(symbol):
                if symbol not in dims and self.batch is None:
                    _log.info("The batch dimension %r is not set, so it is 1. Change that with --dim.", symbol)
                dims.setdefault(symbol, self.batch or 1)
        shapes = {name: self._fix(name, shape, dims) for name, shape in declared.items()}
        if flags := [flag for name, shape in shapes.items() for flag in _missing_flags(name, shape)]:
            raise ModelError(f"The model leaves some dimensions open. Add {' '.join(dict.fromkeys(flags))}")
        fixed = {name: tuple(map(int, shape)) for name, shape in shapes.items()}  # type: ignore[arg-type]
        for name, lengths in fixed.items():
            check_size(f"Input {name!r}", lengths)
        return fixed

    def _fix(self, name: str, declared: Declared, dims: Mapping[str, int]) -> Declared:
        if (given := self.shapes.get(name, declared)) is None:
            return None
        shape = [dims.get(n, n) if isinstance(n, str) else n for n in given]
        fixed = bool(declared) and isinstance(declared[0], int)  # type: ignore[index]
        if shape and self.batch is not None and (self.rebatch or not fixed):
            shape[0] = self.batch
        elif declared and _batch_axis(declared) == 0 and (shape[0] is None or isinstance(shape[0], str)):
            _log.info("The batch dimension of input %r is not set, so it is 1. Change that with --shape.", name)
            shape[0] = 1
        return shape


def _is_named(dimension: int | str | None) -> bool:
    """Some exporters write `?` or the like for every open dimension, which does not make them equal."""
    return isinstance(dimension, str) and any(c.isalpha() for c in dimension) and dimension != "None"


def _batch_axis(shape: Sequence[int | str | None]) -> int | None:
    """The axis that is named as the batch, or else the first of several."""
    named = [axis for axis, n in enumerate(shape) if isinstance(n, str) and "batch" in n.lower()]
    return named[0] if named else 0 if len(shape) > 1 else None


def _describe(shape: Sequence[int | str | None]) -> str:
    return ",".join("N" if n is None or isinstance(n, str) else str(n) for n in shape)


def _check_fits(name: str, declared: Declared, given: Sequence[int]) -> None:
    if declared is None:
        return
    if len(declared) != len(given) or any(isinstance(n, int) and n != m for n, m in zip(declared, given, strict=True)):
        raise ModelError(
            f"--shape gives input {name!r} the shape {_describe(given)}, but it takes {_describe(declared)}."
        )


def _missing_flags(name: str, shape: Declared) -> list[str]:
    missing = [n for n in shape if n is None or isinstance(n, str)] if shape is not None else [None]
    if all(map(_is_named, missing)):
        return [f"--dim {shlex.quote(f'{n}=N')}" for n in missing]
    return [f"--shape {shlex.quote(name + '=' + (_describe(shape) if shape else 'N,N,...'))}"]
