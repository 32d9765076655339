"""Compiles a delegate's partitions, and keeps them in its serialization_dir."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from gpuc.api import compile_lowered
from gpuc.artifact import CompiledModel, CompiledModelOptions, Origin, map_file
from gpuc.artifact.files import StrPath
from gpuc.errors import GpucError, ModelError
from gpuc.frontend.tflite.model import read_model
from gpuc.frontend.tflite.parts import ShapeOf, lower_part
from gpuc.ir.limits import allowance
from gpuc.kernels.families import target_for_device
from gpuc.litert.options import Options
from gpuc.litert.partitions import Partition
from gpuc.mistakes import explain_mistake
from gpuc.runtime import Device
from gpuc.store import Store, own_code

_MAX_BYTES = 2 << 30


class PartitionCompiler:
    def __init__(self, path: StrPath, options: Options, device: Device) -> None:
        data = bytes(map_file(path))
        if data[4:8] != b"TFL3":
            raise ModelError(
                f"{path} is not a .tflite model: {explain_mistake(data) or 'give the file that LiteRT runs'}"
            )
        self.size, self._origin = len(data), Origin("tflite", hashlib.sha256(data).hexdigest())
        with allowance(self.size):
            self.model = read_model(data)
        self._options, self._device, self._store = options, device, None
        if options.serialization_dir:
            folder = f"gpuc-{quote(options.model_token or 'partitions', safe='')}"[:200]
            self._store = Store(folder, _MAX_BYTES, checksum=False, root=Path(options.serialization_dir))

    def compile(self, partition: Partition, shape_of: ShapeOf) -> CompiledModel:
        subgraph, device, options = self.model.subgraphs[partition.subgraph], self._device, self._options
        given = [shape_of(info) for info in (*subgraph.inputs, *(subgraph.tensors[n] for n in partition.inputs))]
        key = repr(
            (self._origin, partition, given, options.precision, options.tune, replace(device, api=""), own_code())
        )
        if self._store and (entry := self._store.get(key)):
            with suppress(GpucError):  # A damaged entry is simply made again.
                return CompiledModel(entry)
        with allowance(self.size):
            outputs = [subgraph.tensors[n] for n in partition.outputs]
            graph = lower_part(self.model, subgraph, set(partition.nodes), outputs, shape_of)
        target = target_for_device(device.renderer, device.vendor, device.software, device.limits, device.cores)
        settings = CompiledModelOptions(precision=options.precision, target="host")
        compiled = compile_lowered(graph, target, settings, self._origin, options.tune, device.renderer)
        if self._store:
            self._store.put(key, compiled.to_bytes())
        return compiled
