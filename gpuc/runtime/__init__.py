"""Replays an artifact on a GL device. Nothing else in gpuc touches a GL library, and this does so on first use."""

from gpuc.runtime.device import Device
from gpuc.runtime.discovery import describe_device, list_devices
from gpuc.runtime.feeds import seeded_inputs
from gpuc.runtime.probe import Probe
from gpuc.runtime.session import Session

__all__ = ["Device", "Probe", "Session", "describe_device", "list_devices", "seeded_inputs"]
