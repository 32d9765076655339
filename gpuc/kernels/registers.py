"""How many quads a thread holds in its registers while it runs a stage's loop, apart from indices.

The counts follow what Mesa's VideoCore compiler needs, which starts all of a step's loads before it uses the first.
"""

from collections.abc import Sequence

from gpuc.kernels.chain import Effort, Loop
from gpuc.kernels.schedule import Tile

MOST_FETCHES = 8
"""The quads of a staged loop's next piece that a thread may hold."""


def live_quads(loop: Loop, operands: Sequence[Effort], rows_alike: int, tile: Tile) -> int:
    """For a staged loop, without the quads that are on their way to shared memory."""
    m, n = tile.rows, tile.quads
    if len(operands) == 2:
        left, right = operands
        if tile.depth:
            return m * n + m + 5
        rights = 4 * right.loads * (m if rows_alike % m else 1) + (right.operations > 0)
        # The elements of a last, partial quad are all loaded at once, and meet the epilogue's operands.
        return m * n + m * left.loads + rights + loop.columns % 4 * n * (not loop.outer)
    loaded = (m - 1) * loop.slide + loop.outer[-1] if loop.slides(m) else m
    return 2 * m + loaded * max(operands[0].loads - 1, 1) if operands else 0
