"""The loads and stores of tensors. Every address is proved to lie within its tensor, or else clamped to it."""

from collections.abc import Container

import numpy as np

from gpuc import ir
from gpuc.artifact.records import Space
from gpuc.ir import Expr, Index, Tensor
from gpuc.kernels.accessors import RAW, Accessor, Sharing, from_bits, to_bits
from gpuc.kernels.chain import Export, columns_of, quads_of, rows_of
from gpuc.kernels.formats import HALF, Formats, input_type, word_type
from gpuc.kernels.writer import Value, Writer, aligned_quad, at_lane, glsl_type, is_wide


class Storage:
    def __init__(self, writer: Writer, formats: Formats, relayed: Container[Tensor | int], prefix: str) -> None:
        self.accessors: dict[tuple[Tensor | int, bool, bool], Accessor] = {}
        self._writer, self._formats, self._relayed, self._prefix = writer, formats, relayed, prefix

    def load(self, x: Tensor, index: Index, shared_row: Expr | None = None) -> Value:
        """`shared_row` is where the indexed row starts, if the tensor is in shared memory."""
        if isinstance(x.op, ir.Input):
            position = ir.flatten(index, x.shape)
        elif shared_row is not None:
            position = index[-1] if index else Expr()
        else:
            position = ir.flatten(index, (*x.shape[:-1], quads_of(x) * 4))
        if not is_wide(position):
            if isinstance(x.op, ir.Input):
                return self._input_element(x, position)
            quad, lane = divmod(position, 4)
            whole = self._quad(x, quad, shared_row)
            if lane.terms:
                return self._writer.let(self._writer.pick([whole.lane(n).code for n in range(4)], lane), x.dtype, False)
            return whole.lane(lane.constant)
        if (aligned := aligned_quad(position)) is not None:
            return self._quad(x, aligned, shared_row)
        return self._writer.join([self.load(x, tuple(at_lane(i, n) for i in index), shared_row) for n in range(4)])

    def store(self, x: Tensor, row: Expr, quad: Expr, value: Value) -> None:
        call = self._call(Space.ARENA, x, self._formats[x], True, row * quads_of(x) + quad, writes=True)
        rounded = self._writer.nearest_half(value) if self._formats[x] == HALF else value
        self._writer.line(f"{call}, {rounded.widened()});")

    def export(self, x: Tensor, export: Export, index: Index, value: Value) -> None:
        position = export.position.substitute({f"i{axis}": i for axis, i in enumerate(index)})
        quad = aligned_quad(position) if columns_of(x) % 4 == 0 else None
        if quad is not None:
            call = self._call(Space.OUTPUTS, export.result, word_type(x.dtype), True, quad, writes=True)
            self._writer.line(f"{call}, {value.widened()});")
            return
        for lane in range(min(columns_of(x), 4)):
            with self._writer.when(*(self._writer.below(at_lane(index[-1], lane), columns_of(x)) if index else ())):
                call = self._call(
                    Space.OUTPUTS, export.result, word_type(x.dtype), False, at_lane(position, lane), True
                )
                self._writer.line(f"{call}, {value.lane(lane).code});")

    def load_shared(self, address: Expr, dtype: np.dtype) -> Value:
        return self._writer.let(
            from_bits(f"scratch[{self._writer.index(address)}]", glsl_type(dtype, True)), dtype, True
        )

    def store_shared(self, address: Expr, value: Value) -> None:
        bits = to_bits(value.widened(), glsl_type(value.dtype, True))
        self._writer.line(f"scratch[{self._writer.index(address)}] = {bits};")

    def _quad(self, x: Tensor, quad: Expr, shared_row: Expr | None) -> Value:
        if shared_row is not None:
            return self.load_shared(shared_row + quad.clamp(0, quads_of(x) - 1), x.dtype)
        if isinstance(x.op, ir.Input):
            if x.dtype.itemsize < 4:
                return self._writer.join([self._input_element(x, quad * 4 + lane) for lane in range(4)])
            return self._words(Space.INPUTS, x, word_type(x.dtype), quad.clamp(0, (x.size - 1) // 4))
        quad = quad.clamp(0, rows_of(x) * quads_of(x) - 1)
        stored = self._formats[x]
        if not isinstance(x.op, ir.Constant):
            return self._words(Space.ARENA, x, stored, quad)
        if stored.itemsize == 4:
            return self._words(Space.CONSTANTS, x, stored, quad)
        row, column = divmod(quad, quads_of(x))
        band, place = divmod(row, 4 // stored.itemsize)
        words = self._words(Space.CONSTANTS, x, RAW, band * quads_of(x) + column).code
        if stored.kind == "f":
            first, second = (self._writer.pick([f"{words}.{n}" for n in pair], place) for pair in ("xz", "yw"))
            return self._writer.let(f"vec4(unpackHalf2x16({first}), unpackHalf2x16({second}))", x.dtype, True)
        first = self._writer.pick([f"{words}.{n}" for n in "xyzw"], place)
        if stored.kind == "i":
            return self._writer.let(f"(ivec4({first}) << ivec4(24, 16, 8, 0)) >> 24", x.dtype, True)
        return self._writer.let(f"(ivec4({first}) >> ivec4(0, 8, 16, 24)) & 255", x.dtype, True)

    def _input_element(self, x: Tensor, position: Expr) -> Value:
        stored = input_type(x.dtype)
        address, place = divmod(position.clamp(0, x.size - 1), 4 // stored.itemsize)
        if stored.itemsize == 4:
            return self._words(Space.INPUTS, x, stored, address, wide=False)
        word = self._words(Space.INPUTS, x, RAW, address, wide=False).code
        bits = stored.itemsize * 8
        if stored.kind == "f":
            code = self._writer.pick([f"unpackHalf2x16({word}).{n}" for n in "xy"], place)
        elif stored.kind == "i":
            code = f"bitfieldExtract(int({word}), {self._writer.index(place * bits)}, {bits})"
        else:
            code = f"int(bitfieldExtract({word}, {self._writer.index(place * bits)}, {bits}))"
        return self._writer.let(code, x.dtype, False)

    def _words(self, space: Space, x: Tensor, dtype: np.dtype, address: Expr, wide: bool = True) -> Value:
        call = self._call(space, x, dtype, wide, address)
        name = self._writer.declare(self.accessors[x, wide, False].type, call + ")")
        return Value(name, x.dtype, wide, half=dtype == HALF)

    def _call(
        self, space: Space, key: Tensor | int, dtype: np.dtype, wide: bool, address: Expr, writes: bool = False
    ) -> str:
        """A call of the tensor's accessor, up to its closing bracket."""
        if (key, wide, writes) not in self.accessors:
            name = self._writer.name(self._prefix + ("store_" if writes else "load_") + space.name.lower())
            sharing = Sharing.COHERENT if key in self._relayed else Sharing.NONE
            self.accessors[key, wide, writes] = Accessor(name, space, key, dtype, wide, writes, sharing=sharing)
        accessor = self.accessors[key, wide, writes]
        accessor.addresses.append(address)
        return f"{accessor.name}({self._writer.index(address)}"
