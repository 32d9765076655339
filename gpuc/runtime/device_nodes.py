"""What the kernel's device nodes say about a GPU that no driver opened."""

import os
from pathlib import Path

DRIVER_PACKAGES = "libegl1 libgles2 libegl-mesa0 libgl1-mesa-dri"

# These have a render node even where there is no GPU behind it. Display-only hardware has none.
_VIRTUAL_DRIVERS = {"vgem", "virtio-pci", "virtio-mmio", "virtio_gpu", "vmwgfx", "faux_driver"}


def explain_unopened_gpu(root: Path = Path("/")) -> str | None:
    """Why this machine's GPU may have failed to open and what to do about it, or None if there is no GPU.

    Only /dev counts, because a container sees its host's GPUs in /sys whether or not it was given one.
    """
    nvidia = sorted(root.glob("dev/nvidia[0-9]*"))
    nodes = nvidia or [node for node in sorted(root.glob("dev/dri/renderD*")) if not _is_virtual(root, node)]
    if not nodes:
        return None
    if not os.access(nodes[0], os.R_OK | os.W_OK):
        return (
            f"this user may not open the GPU at {nodes[0]}. "
            f"Run `sudo usermod -aG {'video' if nvidia else 'render'} $USER`, and log in again"
        )
    if nvidia:
        return (
            f"there is an NVIDIA GPU at {nodes[0]}, but no EGL driver opened it. Install libegl1 and NVIDIA's own "
            "(libnvidia-gl-VERSION on Ubuntu, libegl-nvidia0 on Debian); in a container, set "
            "NVIDIA_DRIVER_CAPABILITIES=all"
        )
    return (
        f"there is a GPU at {nodes[0]}, but no driver gave an OpenGL ES 3.1 context on it. "
        f"Install or upgrade Mesa with `sudo apt-get install {DRIVER_PACKAGES}`"
    )


def _is_virtual(root: Path, node: Path) -> bool:
    device = root / "sys/class/drm" / node.name / "device"
    return bool({device.resolve().name, (device / "driver").resolve().name} & _VIRTUAL_DRIVERS)
