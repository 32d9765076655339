"""A delegate for LiteRT's Interpreter, in pure ctypes."""

from gpuc.litert.delegate import AsyncDelegate, Delegate
from gpuc.litert.options import Options
from gpuc.litert.partitions import Partition

__all__ = ["AsyncDelegate", "Delegate", "Options", "Partition"]
