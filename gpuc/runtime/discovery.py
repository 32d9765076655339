"""Finds this machine's devices, and picks one."""

import os
import threading
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from typing import NamedTuple

from gpuc.errors import DeviceError
from gpuc.runtime.context import Context, check_process, require_context
from gpuc.runtime.device import Device
from gpuc.runtime.device_nodes import DRIVER_PACKAGES, explain_unopened_gpu
from gpuc.runtime.own_context import Opener, OwnContext


class Candidate(NamedTuple):
    device: Device
    opener: Opener


_lock = threading.Lock()
_failures: list[str] = []
_contexts: dict[Opener, OwnContext] = {}


def list_devices() -> list[Device]:
    """Every device that opens, hardware first. An index into this list picks a device."""
    with _lock:
        return [candidate.device for candidate in _ranked()]


def describe_device(device: str | int | None = None) -> Device:
    """The device that a session would run on."""
    return choose_device(device).device


def open_context(device: str | int | None = None) -> Context:
    """gpuc's own context on a device, which all its sessions there share."""
    check_process()
    opener = choose_device(device).opener
    with _lock:
        if opener not in _contexts or _contexts[opener].gl.lost:
            _contexts[opener] = OwnContext(opener)
        return _contexts[opener]


def choose_context(device: str | int | None, context: Context | None) -> Context:
    """The caller's, or else gpuc's own on the device."""
    if device is not None and context is not None:
        raise TypeError("a context is already on a device, so give only one of the two")
    return open_context(device) if context is None else require_context(context)


def choose_device(request: str | int | None) -> Candidate:
    """`request`, or else GPUC_DEVICE, is `software`, an index, or part of a renderer's name."""
    with _lock:
        text = os.environ.get("GPUC_DEVICE") if request in (None, "") else str(request)
        return _requested(text.lower()) if text else _default()


@cache
def _default() -> Candidate:
    software = []
    for candidate in _candidates():
        if not candidate.device.software:
            return candidate
        software.append(candidate)
    if reason := explain_unopened_gpu():
        raise DeviceError(
            f"{reason}. To run slowly on the CPU instead, pass `--device software` or set GPUC_DEVICE=software"
            + _attempts()
        )
    if not software:
        raise _no_driver("no OpenGL ES 3.1 driver was found")
    return software[0]


@cache
def _requested(request: str) -> Candidate:
    ranked = _ranked()
    for index, candidate in enumerate(ranked):
        if request == "software":
            matches = candidate.device.software
        else:
            matches = request == str(index) if request.isdecimal() else request in candidate.device.renderer.lower()
        if matches:
            return candidate
    if request == "software" or not ranked:
        raise _no_driver(f"no OpenGL ES 3.1 driver was found for the device {request!r}")
    choices = ", ".join(f"{index} ({candidate.device.renderer})" for index, candidate in enumerate(ranked))
    raise DeviceError(f"no device matches {request!r}. The devices are {choices}")


def _ranked() -> list[Candidate]:
    return sorted(_candidates(), key=lambda candidate: candidate.device.software)


def _candidates() -> Iterator[Candidate]:
    """Opens devices only as they are asked for, since a server may have eight and each takes a while."""
    headless = []
    for candidate in _opened(_openers("egl")):
        # Mesa falls back to the same software renderer on each node that it has no driver for.
        if not (candidate.device.software and candidate.device in headless):
            headless.append(candidate.device)
            yield candidate
    if not headless or (all(device.software for device in headless) and explain_unopened_gpu()):
        window = next(_opened(_openers("window")), None)
        if window and not (headless and window.device.software):
            yield window


def _opened(openers: Iterable[Opener]) -> Iterator[Candidate]:
    return (Candidate(device, opener) for opener in openers if (device := _probe(opener)))


@cache
def _openers(module: str) -> list[Opener]:
    try:
        return import_module(f"gpuc.runtime.{module}").openers()
    except ImportError as error:  # Importing either binding fails where its system library is missing.
        _failures.append(str(error))
        return []


@cache
def _probe(opener: Opener) -> Device | None:
    try:
        context = OwnContext(opener)
        context.destroy()
        return context.device
    except DeviceError as error:
        _failures.append(str(error))
        return None


def _no_driver(problem: str) -> DeviceError:
    remedy = f"On Debian or Ubuntu, install Mesa with `sudo apt-get install {DRIVER_PACKAGES}`"
    return DeviceError(f"{problem}. {remedy}{_attempts()}")


def _attempts() -> str:
    return "".join(f"\n  {failure}" for failure in dict.fromkeys(_failures))
