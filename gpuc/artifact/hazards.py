"""Where barriers belong."""

from collections.abc import Collection

from gpuc.artifact.byte_map import ByteMap
from gpuc.artifact.records import Range


class Hazards:
    """Follows the memory that has been touched since the last barrier."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._touched, self._written = ByteMap(False), ByteMap(False)

    def need_barrier(self, reads: Collection[Range], writes: Collection[Range]) -> bool:
        """Whether a step that touches these needs a barrier before it, which the caller must then give it."""
        hazard = any(any(self._written[x]) for x in reads) or any(any(self._touched[x]) for x in writes)
        if hazard:
            self.forget()
        for place in reads:
            self._touched[place] = True
        for place in writes:
            self._touched[place] = self._written[place] = True
        return hazard
