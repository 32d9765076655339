"""What `gpuc inspect` shows of a source model."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import gpuc
from gpuc.artifact import CompiledModel, map_file
from gpuc.cli.progress import progress
from gpuc.cli.tables import print_table
from gpuc.errors import GpucError
from gpuc.frontend import DeclaredPort, Survey, survey
from gpuc.units import count, human_bytes


@dataclass(frozen=True)
class Trial:
    """A model's own account of itself, and what came of compiling it."""

    survey: Survey
    size: int
    model: CompiledModel | None
    refusal: str | None

    def as_json(self) -> dict[str, Any]:
        return {**asdict(self.survey), "file_size": self.size, "compiles": bool(self.model), "refusal": self.refusal}

    def print_summary(self) -> None:
        found = self.survey
        ports = [("input", port) for port in found.inputs] + [("output", port) for port in found.outputs]
        fixed = {t.name: str(list(t.shape)) for t in self.model.inputs + self.model.outputs} if self.model else {}
        signature = []
        for role, port in ports:
            compiled = fixed.get(port.name, declared := _shape(port))
            signature.append(
                (role, port.name, port.dtype, declared, f"compiled as {compiled}" * (compiled != declared))
            )
        print_table(["", "Name", "Type", "Shape", ""], signature)
        print()
        rows = [(use.name, use.count, "yes" if use.supported else "NO") for use in found.operators]
        print_table(["Operator", "Nodes", "Supported"], rows, right=["Nodes"])
        print()
        nodes = count(sum(use.count for use in found.operators), "node")
        facts = [("Source", f"{found.format}, {human_bytes(self.size)}, {nodes}")]
        print_table(["", ""], facts + [("" if n else "Compiles", line) for n, line in enumerate(self._verdict())])

    def _verdict(self) -> list[str]:
        if not (model := self.model):
            return f"not as it is. {self.refusal}".split("\n")
        sizes = f"{human_bytes(model.size)}, with {human_bytes(model.gpu_memory)} of GPU memory"
        return [f"yes, to {count(len(model.programs), 'program')} in {sizes}"]


def try_source(path: Path, options: Mapping[str, Any]) -> Trial:
    """Only compiling can tell, since a supported operator may still refuse a node's types or options."""
    with progress(f"Compiling {path.name}"):
        found, size = survey(bytes(data := map_file(path)), options.get("signature")), len(data)
        del data  # Its pages would count against the compiler's peak.
        try:
            return Trial(found, size, gpuc.compile(path, **options), None)
        except GpucError as error:
            return Trial(found, size, None, str(error))


def _shape(port: DeclaredPort) -> str:
    return "?" if port.shape is None else f"[{', '.join('?' if n == -1 else str(n) for n in port.shape)}]"
