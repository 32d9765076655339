"""The external-delegate interface, which `make plugin` exports from a shared library."""

from collections.abc import Mapping

from gpuc.errors import GpucError
from gpuc.litert.delegate import Delegate


class _PluginDelegate(Delegate):
    _may_move_inputs = False
    """A host in C or C++ may keep an input's address from one invocation to the next."""


_delegates: dict[int, Delegate] = {}


def create(options: Mapping[str, str]) -> int:
    """The address of a new TfLiteDelegate."""
    if "model_path" not in options:
        raise GpucError("the option model_path is missing. Give the path of the .tflite file that the interpreter runs")
    delegate = _PluginDelegate(**options)  # type: ignore[arg-type]
    _delegates[address := delegate._get_native_delegate_pointer()] = delegate
    return address


def destroy(address: int) -> None:
    if delegate := _delegates.pop(address, None):
        delegate.close()
