"""Where barriers belong."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuc.artifact.records import Range


@dataclass
class Hazards:
    """Follows the memory that has been touched since the last barrier."""

    reads: set[Range] = field(default_factory=set)
    writes: set[Range] = field(default_factory=set)

    def need_barrier(self, reads: Iterable[Range], writes: Iterable[Range]) -> bool:
        """Whether a step that touches these needs a barrier before it, which the caller must then give it."""
        reads, writes = set(reads), set(writes)
        pairs = [(reads, self.writes), (writes, self.reads | self.writes)]
        hazard = any(a.overlaps(b) for new, old in pairs for a in new for b in old)
        self.reads, self.writes = (reads, writes) if hazard else (self.reads | reads, self.writes | writes)
        return hazard
