"""Half-precision arithmetic: which operations may use it, and its GLSL.

It takes the last operations before a result is stored as halves, which rounds that result anyway: clamps, gates and
scales. Their error is relative to their result. A sum's is not, since its terms may cancel, so every sum stays highp,
and so do its products, which the GPU fuses with it.
"""

from collections.abc import Container

import numpy as np

from gpuc import ir
from gpuc.artifact.records import ROUND_MEDIUMP
from gpuc.ir import Tensor
from gpuc.kernels.chain import Chain, Stage

_SAFE = {ir.Map(function) for function in ("mul", "min", "max", "neg", "abs")}
"""mediump's division and transcendentals may be several digits worse than a half."""

# A half has 11 binary digits, and overflows from 65,520. A GPU may flush those below 2^-14 to zero.
EMULATION = f"""#ifdef {ROUND_MEDIUMP}
vec4 MEDIUMP(vec4 v) {{
    uvec4 bits = floatBitsToUint(v);
    vec4 rounded = uintBitsToFloat((bits + 0xFFFu + (bits >> 13 & 1u)) & 0xFFFFE000u);
    return mix(v * 3e38, rounded * step(6.103515625e-5, abs(rounded)), lessThan(abs(v), vec4(65520.0)));
}}
float MEDIUMP(float v) {{ return MEDIUMP(vec4(v)).x; }}
#else
#define MEDIUMP(v) (v)
#endif"""


def choose_mediump(chain: Chain, stage: Stage, in_arena: Container[Tensor], halves: Container[Tensor]) -> set[Tensor]:
    exported = {x for x, _ in stage.exports}

    def fits(y: Tensor) -> bool:
        if isinstance(y.op, ir.Constant):
            return y in halves or _is_half(y.op.array)
        return y in halves and not (y in stage.reads and y in chain.shared)  # Shared memory holds fp32.

    chosen: set[Tensor] = set()
    pending = [x for x in stage.members if x in in_arena]
    while pending:
        x = pending.pop()
        if x in chosen or x in exported or x in stage.reads or x.op not in _SAFE or x not in halves:
            continue
        if all(map(fits, x.inputs)):
            chosen.add(x)
            pending += x.inputs
    return chosen


def _is_half(array: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return bool(np.all((array == array.astype(np.float16)) & ((array == 0) | (np.abs(array) >= 2.0**-14))))
