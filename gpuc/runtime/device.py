"""What a device is and offers, and whether that is enough for an artifact."""

import os
import re
import shlex
from dataclasses import dataclass

from gpuc.artifact import TEXTURES, CompiledModel, Limits
from gpuc.errors import DeviceError, GpucError
from gpuc.runtime.gl import (
    GL,
    GL_EXTENSIONS,
    GL_MAX_COMPUTE_SHADER_STORAGE_BLOCKS,
    GL_MAX_COMPUTE_SHARED_MEMORY_SIZE,
    GL_MAX_COMPUTE_WORK_GROUP_COUNT,
    GL_MAX_COMPUTE_WORK_GROUP_INVOCATIONS,
    GL_MAX_COMPUTE_WORK_GROUP_SIZE,
    GL_MAX_SHADER_STORAGE_BLOCK_SIZE,
    GL_MAX_SHADER_STORAGE_BUFFER_BINDINGS,
    GL_MAX_TEXTURE_BUFFER_SIZE,
    GL_MAX_TEXTURE_SIZE,
    GL_NUM_EXTENSIONS,
    GL_RENDERER,
    GL_SHADER_STORAGE_BUFFER_OFFSET_ALIGNMENT,
    GL_SM_COUNT_NV,
    GL_VENDOR,
    GL_VERSION,
)

_SOFTWARE_RENDERERS = re.compile("llvmpipe|softpipe|swiftshader|software|basic render", re.IGNORECASE)


@dataclass(frozen=True)
class Device:
    renderer: str
    vendor: str
    version: str
    """The driver's version string, which starts with `OpenGL ES` unless the context is desktop GL."""
    api: str
    """`egl` for a headless context, or `glfw` for one behind a hidden window. An adopted one may be `glx`."""
    software: bool
    limits: Limits
    cores: int | None
    """The GPU's multiprocessors, or a software renderer's CPUs. None if the driver does not say."""
    offset_alignment: int
    """What the offset of a bound buffer must be a multiple of."""
    texture_size: int
    """The most texels along a side."""

    @property
    def is_desktop(self) -> bool:
        return not self.version.startswith("OpenGL ES")


def query_device(gl: GL, api: str) -> Device:
    """That of the current context."""
    version = gl.string(GL_VERSION)
    number = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if number < ((3, 1) if version.startswith("OpenGL ES") else (4, 5)):
        raise DeviceError(f"the context has the version {version!r}, and gpuc needs OpenGL ES 3.1 or OpenGL 4.5")
    extensions = [gl.GetStringi(GL_EXTENSIONS, index).decode() for index in range(gl.integer(GL_NUM_EXTENSIONS))]
    block_bytes = gl.integer(GL_MAX_SHADER_STORAGE_BLOCK_SIZE)
    if TEXTURES in extensions and 4 * gl.integer(GL_MAX_TEXTURE_BUFFER_SIZE) < block_bytes:
        extensions.remove(TEXTURES)  # An artifact takes it to mean that a texture can span what a storage block can.
    limits = Limits(
        workgroup_invocations=gl.integer(GL_MAX_COMPUTE_WORK_GROUP_INVOCATIONS),
        workgroup_size=gl.triple(GL_MAX_COMPUTE_WORK_GROUP_SIZE),
        workgroup_count=gl.triple(GL_MAX_COMPUTE_WORK_GROUP_COUNT),
        shared_bytes=gl.integer(GL_MAX_COMPUTE_SHARED_MEMORY_SIZE),
        storage_blocks=min(
            gl.integer(GL_MAX_COMPUTE_SHADER_STORAGE_BLOCKS), gl.integer(GL_MAX_SHADER_STORAGE_BUFFER_BINDINGS)
        ),
        storage_block_bytes=block_bytes,
        extensions=tuple(sorted(extensions)),
    )
    gl.check("reading the device's limits")
    renderer, vendor = gl.string(GL_RENDERER), gl.string(GL_VENDOR)
    software = bool(_SOFTWARE_RENDERERS.search(renderer))
    cores = os.cpu_count() if software else None
    if "NVIDIA" in vendor:
        cores = gl.integer(GL_SM_COUNT_NV) or None
        gl.GetError()  # Its ES contexts answer this without listing the extension. An older one may refuse.
    alignment, texture_size = map(gl.integer, (GL_SHADER_STORAGE_BUFFER_OFFSET_ALIGNMENT, GL_MAX_TEXTURE_SIZE))
    return Device(renderer, vendor, version, api, software, limits, cores, alignment, texture_size)


def check_requirements(model: CompiledModel, device: Device) -> None:
    if lacks := model.manifest.requires.beyond(device.limits):
        raise GpucError(
            f"the artifact requires more than {device.renderer} offers ({'; '.join(lacks)}). Compile it again with "
            f"`{_command(model)} --target host` on this machine, or with `--target portable` on any"
        )


def _command(model: CompiledModel) -> str:
    """What compiled the model, but for its target. An artifact does not record its source's path."""
    options, suffix = model.options, model.manifest.origin.format
    words = ["gpuc", "compile", f"MODEL.{suffix}" if suffix else "MODEL"]
    words += ["--precision", options.precision] * (options.precision != "fp32")
    return shlex.join(words + options.model_flags)
