"""Runs Python on Mesa's drivers for three mobile GPUs, with no such GPU.

Debian builds those drivers only for Arm, so its arm64 packages run under QEMU. A shim stands in for the kernel's half
of each driver: shaders are compiled and commands are checked, but nothing is executed.
"""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

import platformdirs

_RELEASE = "trixie"
_PACKAGES = "libegl-mesa0,libegl1,libgles2,mesa-drm-shim,python3-numpy"
_ROOT = platformdirs.user_cache_path("gpuc-mobile") / _RELEASE
_LIBRARIES = _ROOT / "usr/lib/aarch64-linux-gnu"


@dataclass(frozen=True)
class Driver:
    shim: str
    settings: dict[str, str]
    """They name the GPU, and have its compiler report on each shader."""
    report: str
    """A pattern for one shader's report."""
    spill: str
    """A pattern that finds a spill in that."""

    def spills(self, log: str) -> list[bool]:
        """For each shader that was compiled, in order."""
        return [bool(re.search(self.spill, report)) for report in re.findall(self.report, log)]

    def python(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        """Debian's NumPy comes first. All else that the runtime imports is pure Python, and is this machine's."""
        path = _ROOT / "usr/lib/python3/dist-packages", Path(__file__).parents[1], sysconfig.get_path("purelib")
        libraries = f"{_LIBRARIES}:{_LIBRARIES}/blas:{_LIBRARIES}/lapack"
        loader = _LIBRARIES / "ld-linux-aarch64.so.1", "--library-path", libraries
        shim = "--preload", _LIBRARIES / f"lib{self.shim}_noop_drm_shim.so"
        # QEMU's default processor authenticates pointers, which makes the compilers ten times slower.
        command = "qemu-aarch64-static", "-cpu", "cortex-a72", *loader, *shim, _ROOT / "usr/bin/python3", "-B"
        environment = self.settings | {
            "PATH": os.environ["PATH"],
            "PYTHONHOME": str(_ROOT / "usr"),
            "PYTHONPATH": os.pathsep.join(map(str, path)),
            "MESA_SHADER_CACHE_DISABLE": "true",
            "__EGL_VENDOR_LIBRARY_DIRS": str(_ROOT / "usr/share/glvnd/egl_vendor.d"),
        }
        return subprocess.run([*command, *arguments], env=environment, capture_output=True, text=True, errors="replace")


_NO_RESETS = {"MESA_EXTENSION_OVERRIDE": "-GL_EXT_robustness"}
"""Adreno's shim leaves the count of GPU faults unwritten, and the driver takes the garbage for a reset."""
_SHADER_DB = r"SHADER-DB.*MESA_SHADER_COMPUTE.*", r"[1-9]\d*:\d+ spills"

DRIVERS = {
    "videocore": Driver("v3d", {"MESA_LOADER_DRIVER_OVERRIDE": "v3d", "V3D_DEBUG": "shaderdb"}, *_SHADER_DB),
    "mali": Driver(
        "panfrost",
        {"MESA_LOADER_DRIVER_OVERRIDE": "panfrost", "PAN_GPU_ID": "9093", "BIFROST_MESA_DEBUG": "shaderdb"},
        *_SHADER_DB,
    ),
    # This one only lists each shader's code. `stp` stores to a thread's private memory.
    "adreno": Driver(
        "freedreno",
        {"MESA_LOADER_DRIVER_OVERRIDE": "msm", "FD_GPU_ID": "630", "IR3_SHADER_DEBUG": "cs"} | _NO_RESETS,
        r"(?s)Native code for .*? systall",
        r"\bstp\.",
    ),
}


def install() -> None:
    if _ROOT.exists():
        return
    print(f"Unpacking 300 MB of Debian's arm64 packages into {_ROOT}", file=sys.stderr)
    _ROOT.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=_ROOT.parent) as scratch:
        options = "--quiet", "--mode=chrootless", "--variant=extract", "--architectures=arm64", f"--include={_PACKAGES}"
        subprocess.run(["mmdebstrap", *options, _RELEASE, f"{scratch}/root"], check=True)
        Path(scratch, "root").rename(_ROOT)
