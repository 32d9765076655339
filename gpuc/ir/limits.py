"""How much a model may ask of the compiler. A few bytes of a file can describe more than any machine holds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from math import inf, prod

from gpuc.errors import ModelError, UnsupportedError

MAX_ELEMENTS = (1 << 31) - 1
"""Of a tensor, since shaders index with 32-bit integers."""
MAX_RANK = 16
MAX_LIST = 4 * MAX_RANK
"""Of an operand that has an entry or two for each axis."""
MAX_NODES = 250_000
"""With functions inlined and loops unrolled."""
MAX_NESTING = 24
MAX_STEPS = 8192
MAX_EFFORT = 60_000
"""To find the length of a loop that a condition ends. A node is about 1, and so is each primitive that it builds."""
MAX_WORK = 2e13
"""The FLOPs and bytes of one run."""

_ELEMENTS, _ELEMENTS_PER_BYTE = 1 << 25, 32
_FEW = 256
"""Shape arithmetic is never rationed."""


@dataclass
class _Allowance:
    elements: float
    """That the compiler may still work out, in tables and by folding constants."""
    nodes: int = 0
    loops: list[tuple[int, int]] = field(default_factory=list)
    """For each enclosing loop, the count of nodes when its present step began, and how many steps are to follow."""
    effort: float = inf
    """That is left for finding a loop's length, while that is going on."""


_current: ContextVar[_Allowance] = ContextVar("allowance")


def _allowance() -> _Allowance:
    return _current.get(None) or _Allowance(_ELEMENTS)


@contextmanager
def allowance(stored_bytes: int) -> Iterator[None]:
    """Keep one count of nodes and of elements for all that is built inside, from a model of this size."""
    token = _current.set(_Allowance(_ELEMENTS))
    try:
        allow_for(stored_bytes)
        yield
    finally:
        _current.reset(token)


def allow_for(stored_bytes: int) -> None:
    _allowance().elements += _ELEMENTS_PER_BYTE * stored_bytes


def afford(elements: float) -> bool:
    """Whether the compiler may work out so many elements, which then count as spent."""
    left = _allowance()
    if elements > _FEW:
        if elements > left.elements:
            return False
        left.elements -= elements
    return True


def reserve(*lengths: float) -> None:
    """Call this before building a table whose size the model chooses."""
    if not afford(prod(lengths)):
        raise too_much_to_fold(prod(lengths))


def too_much_to_fold(elements: float) -> ModelError:
    return ModelError(
        f"it has the compiler work out {elements:,.0f} elements, which passes the limit of {_ELEMENTS:,} in all, "
        f"and {_ELEMENTS_PER_BYTE} more for each byte of the model. Use smaller shapes, or store the values as weights."
    )


def check_size(what: str, shape: Sequence[int]) -> None:
    if len(shape) > MAX_RANK:
        raise ModelError(f"{what} has {len(shape):,} axes, and the limit is {MAX_RANK}. Merge some with a reshape.")
    if prod(max(n, 1) for n in shape) > MAX_ELEMENTS:
        raise ModelError(
            f"{what} has the shape {list(shape)}, and the limit is {MAX_ELEMENTS:,} elements. Use smaller shapes."
        )


def check_work(work: int, largest_tensor: int) -> None:
    if work > MAX_WORK:
        raise ModelError(
            f"One run would take {work:.1e} operations, and the limit is {MAX_WORK:.0e}. Use smaller shapes."
        )
    check_size("A tensor within the model", [largest_tensor])


def check_nodes(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise ModelError(
            f"The model has more than {MAX_NODES:,} nodes, once calls are inlined and loops unrolled. Split it."
        )


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ModelError(f"The model nests subgraphs and functions more than {MAX_NESTING} deep. Inline some.")


def count_nodes(nodes: int) -> None:
    """The steps that loops have yet to take count as much as their present ones, so that a first step can tell."""
    spend(nodes)
    counts = _allowance()
    counts.nodes += nodes
    total = counts.nodes
    for start, steps in reversed(counts.loops):
        total += (total - start) * steps
    check_nodes(total)


def check_steps(steps: int) -> None:
    if steps > MAX_STEPS:
        raise UnsupportedError(f"it takes more than {MAX_STEPS:,} steps, which is too many to unroll")


def count_parts(parts: int) -> None:
    """Of a tensor that is cut into more than the file lists."""
    check_steps(parts)
    count_nodes(parts)


def count_steps(steps: int) -> None:
    """Of an operator that unrolls itself, such as a recurrent layer. A step is about eight nodes."""
    check_steps(steps)
    count_nodes(8 * steps)


@contextmanager
def unrolling(step: int, steps: int) -> Iterator[None]:
    """Around one step of a loop, numbered from 0."""
    check_steps(steps)
    counts = _allowance()
    counts.loops.append((counts.nodes, steps - step - 1))
    try:
        yield
    finally:
        counts.loops.pop()


@contextmanager
def probing() -> Iterator[None]:
    """Around what is lowered only to find a loop's length. That is thrown away, so it costs effort and not nodes."""
    outer = _allowance()
    inner = _Allowance(outer.elements, effort=min(outer.effort, MAX_EFFORT))
    token = _current.set(inner)
    try:
        yield
    finally:
        _current.reset(token)
        outer.elements = inner.elements
        if outer.effort < inf:
            outer.effort = inner.effort


def spend(effort: float) -> None:
    left = _allowance()
    left.effort -= effort
    if left.effort < 0:
        raise ModelError(
            f"a loop's condition still holds after {MAX_EFFORT:,} operations, which is the limit for finding its "
            "length. End the loop with a plain counter."
        )
