"""Replays an artifact on a GL device. Nothing else in gpuc touches a GL library, and this does so on first use."""

from gpuc.runtime.adopted_context import adopt_context
from gpuc.runtime.context import Context
from gpuc.runtime.device import Device
from gpuc.runtime.discovery import describe_device, list_devices, open_context
from gpuc.runtime.fence import Fence
from gpuc.runtime.probe import Probe
from gpuc.runtime.seeded import seeded_inputs
from gpuc.runtime.session import Session

__all__ = [
    "Context", "Device", "Fence", "Probe", "Session", "adopt_context", "describe_device", "list_devices",
    "open_context", "seeded_inputs",
]  # fmt: skip
