"""Joins the caller's object for a tensor to the engine's."""

from dataclasses import dataclass

import numpy as np

from gpuc.errors import InputError
from gpuc.runtime.objects.buffer import Buffer
from gpuc.runtime.objects.converter import TensorObjectConverter, TensorObjectConverterBuilder
from gpuc.runtime.objects.definition import TensorObjectDef
from gpuc.runtime.objects.operands import Numbers, TensorObject, as_numbers, check_object
from gpuc.runtime.objects.texture import Texture


@dataclass(frozen=True)
class TensorTieDef:
    id: str
    access: str
    """The engine's: `read` for an input, and `write` for an output."""
    internal: TensorObjectDef
    external: TensorObjectDef
    scale: Numbers = 1
    offset: Numbers = 0
    """Applied in the direction of the copy."""

    def __post_init__(self) -> None:
        if self.access not in ("read", "write"):
            raise InputError(f"a tie's access is 'read' or 'write', not {self.access!r}")
        channels = self.internal.dimensions[3]
        object.__setattr__(self, "scale", as_numbers(self.scale, channels))
        object.__setattr__(self, "offset", as_numbers(self.offset, channels))

    @property
    def is_plain(self) -> bool:
        """Whether both sides hold the very same bytes."""
        return self.internal == self.external and {*np.ravel(self.scale)} == {1} and not np.any(self.offset)


class TensorTie:
    """If the external object is the internal one, nothing is copied."""

    def __init__(self, definition: TensorTieDef, internal: TensorObject, builder: TensorObjectConverterBuilder) -> None:
        self.definition, self.internal, self._builder = definition, internal, builder
        self._external: TensorObject | None = None
        self._converter: TensorObjectConverter | None = None

    def set_external_object(self, external: TensorObject) -> None:
        self._check(external)
        self._external = external

    def get_external_object(self) -> TensorObject:
        """Until one is set, the tie's own: the internal object if that will do, or else a new one."""
        if self._external is None:
            context, external = self._builder.context, self.definition.external
            if self.definition.is_plain:
                self._external = self.internal
            elif external.kind == "texture":
                self._external = Texture(context, *external.texture_size, external.dtype)
            else:
                on_cpu = external.kind == "cpu"
                self._external = np.zeros(external.shape, external.dtype) if on_cpu else Buffer(context, external)
        return self._external

    def check_external_object(self) -> None:
        """It may have been closed since it was set."""
        self._check(self.get_external_object())

    def copy_from_external_object(self) -> None:
        self._copy("read", self.get_external_object(), self.internal)

    def copy_to_external_object(self) -> None:
        self._copy("write", self.internal, self.get_external_object())

    def prepare(self) -> TensorObjectConverter:
        """Links the shader, which the first copy would otherwise do."""
        if self._converter is None:
            tie = self.definition
            ends = (tie.external, tie.internal) if tie.access == "read" else (tie.internal, tie.external)
            self._converter = self._builder.shared_converter(*ends, tie.scale, tie.offset)
        return self._converter

    def _check(self, external: TensorObject) -> None:
        check_object(self._builder.context, external, self.definition.external, self.definition.access == "write")

    def _copy(self, access: str, source: TensorObject, result: TensorObject) -> None:
        if access != self.definition.access:
            raise InputError(f"the engine only {self.definition.access}s {self.definition.id!r}")
        if source is not result:
            self.prepare().convert(source, result)
