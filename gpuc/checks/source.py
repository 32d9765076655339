"""An artifact's source model: its graph, and what it computes on the CPU."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from gpuc import ir
from gpuc.artifact import Allocation, CompiledModel, Tensor, map_file
from gpuc.artifact.files import external_file
from gpuc.checks.samples import Kind, Sample, index_extents, make_samples
from gpuc.checks.tolerances import tolerances
from gpuc.errors import InputError, ModelError
from gpuc.frontend import Request, load_graph
from gpuc.reference import Reference


@dataclass(frozen=True)
class Answer:
    outputs: list[np.ndarray]
    inner: dict[str, np.ndarray]


class Source:
    def __init__(self, path: Path, model: CompiledModel) -> None:
        self._manifest, signature = model.manifest, model.options.signature
        external = {name: external_file(path, name) for name, _ in model.manifest.origin.external_files}
        self._reference = partial(Reference, path, signature=signature, external=external, exact=True)
        request = Request({tensor.name: tensor.shape for tensor in model.manifest.inputs}, {}, signature or None)
        self._graph, origin = load_graph(bytes(map_file(path)), request, path)
        self.runtime = "LiteRT" if origin.format == "tflite" else "ONNX Runtime"
        ports, tensors = self._graph.inputs + self._graph.outputs, model.manifest.inputs + model.manifest.outputs
        described = [(port.name, port.tensor.shape, port.tensor.dtype.name, port.quantization) for port in ports]
        if described != [(each.name, each.shape, each.dtype, each.quantization) for each in tensors]:
            raise ModelError(f"the artifact's inputs or outputs are not those of {path}. Compile it again")

        named = {landmark.key: landmark.tensor for landmark in self._graph.landmarks}
        keys = {a: a.source.key for a in model.manifest.allocations if a.source and a.source.key in named}
        self._keys = list(dict.fromkeys(keys.values()))
        self.twins: dict[Allocation | Tensor, ir.Tensor] = {each: named[key] for each, key in keys.items()}
        """The source's tensor for each of the artifact's that it has."""
        self.twins |= {t: port.tensor for t, port in zip(model.manifest.outputs, self._graph.outputs, strict=True)}
        self.tolerances = tolerances(list(self.twins.values()), model.options.precision == "fp16")

    def made_up(self, kinds: Sequence[Kind]) -> list[Sample]:
        """Those that the CPU takes. If any will do, not those that lead it to NaN, which GPUs treat as they like."""
        reference, taken, refusals = self._reference(), [], []
        for sample in make_samples(self._manifest.inputs, index_extents(self._graph), kinds):
            try:
                taken.append((sample, reference.run_in_order(sample.arrays)))
            except ModelError as error:
                refusals.append(error)
        if not taken:
            raise InputError(f"{refusals[0]}. If it refuses only made-up inputs, give it real ones with -i")
        defined = [sample for sample, outputs in taken if not any(np.isnan(output).any() for output in outputs)]
        return defined or [sample for sample, _ in taken]

    def answers(self, samples: Sequence[Sample], inner: bool = False) -> Iterator[Answer]:
        """A model with state takes the samples in turn, from its first state."""
        keys, outputs = self._keys * inner, len(self._graph.outputs)
        reference = self._reference(inner=keys)
        for sample in samples:
            arrays = reference.run_in_order(sample.arrays)
            for array, port in zip(arrays, self._graph.outputs, strict=False):
                if array.size != port.tensor.size:
                    shapes = f"the shape {list(array.shape)}, and the artifact {list(port.tensor.shape)}"
                    raise ModelError(f"{self.runtime} gives {port.name!r} {shapes}")
            yield Answer(arrays[:outputs], dict(zip(keys, arrays[outputs:], strict=True)))

    def ops_toward(self, x: ir.Tensor, known: Container[ir.Tensor]) -> list[str]:
        """The source ops that make `x` from the known tensors, in order."""
        needed = {x}
        for y in reversed(order := ir.ancestors([x])):
            if y in needed:
                needed.update(z for z in y.inputs if not z.static and z not in known)
        return list(dict.fromkeys(name for y in order if y in needed for name in y.origin))
