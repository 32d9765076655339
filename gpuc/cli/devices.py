"""What `gpuc devices` shows."""

from collections.abc import Sequence

from gpuc.cli.descriptions import describe_limits
from gpuc.cli.tables import print_table
from gpuc.runtime import Device


def print_devices(devices: Sequence[Device]) -> None:
    for index, device in enumerate(devices):
        kind = "software" if device.software else "hardware"
        cores = f", {device.cores} cores" if device.cores else ""
        rows = [
            (f"Device {index}", device.renderer),
            ("Kind", f"{kind}{cores}, through {device.api}"),
            ("Driver", f"{device.vendor}, {device.version}"),
            *describe_limits(device.limits),
        ]
        if index:
            print()
        print_table(["", ""], rows)
