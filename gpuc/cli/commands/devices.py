"""`gpuc devices`."""

import json

import click

from gpuc.cli.options import device_option, json_option
from gpuc.cli.terminal import notice


@click.command("devices")
@json_option
@device_option
def devices_command(as_json: bool, device: str | None) -> None:
    """List the devices that can run a model, with their limits.

    --device lists only the one that it picks. On another machine, `gpuc compile --target board.json`
    compiles for the first device in the JSON.

    \b
    Example:
      gpuc devices --json > board.json
    """
    from dataclasses import asdict

    from gpuc.cli.devices import print_devices
    from gpuc.runtime import describe_device, list_devices

    devices = [describe_device(device)] if device else list_devices()
    if as_json:
        click.echo(json.dumps([asdict(device) for device in devices], indent=2))
    else:
        print_devices(devices)
    notice(f"models run on {describe_device(device).renderer}")
