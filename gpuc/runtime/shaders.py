"""Turns an artifact's shaders into GL programs."""

import ctypes
from contextlib import ExitStack

from gpuc.artifact import CompiledModel, Program, Triple
from gpuc.errors import DeviceError
from gpuc.runtime.device import Device
from gpuc.runtime.gl import GL, GL_COMPUTE_SHADER, GL_LINK_STATUS

_LOG_SIZE = 1 << 16


def link_programs(gl: GL, device: Device, model: CompiledModel, cleanup: ExitStack) -> list[int]:
    """The GL program for each of the model's programs. Those with one shader and workgroup size share one."""
    if "GL_KHR_parallel_shader_compile" in device.limits.extensions:
        gl.MaxShaderCompilerThreadsKHR(0xFFFFFFFF)
    distinct = {_key(program): program for program in model.programs}
    shaders, linked = {}, {}
    # A driver works on these in parallel, but only until somebody asks how one of them went.
    for key, program in distinct.items():
        shaders[key] = shader = gl.CreateShader(GL_COMPUTE_SHADER)
        linked[key] = gl.CreateProgram()
        cleanup.callback(gl.DeleteProgram, linked[key])
        gl.AttachShader(linked[key], shader)
        gl.DeleteShader(shader)  # It lives on for as long as its program.
        gl.ShaderSource(shader, 1, ctypes.byref(ctypes.c_char_p(model.shader_source(program).encode())), None)
        gl.CompileShader(shader)
    for name in linked.values():
        gl.LinkProgram(name)
    for key, program in distinct.items():
        status = ctypes.c_int()
        gl.GetProgramiv(linked[key], GL_LINK_STATUS, ctypes.byref(status))
        if not status.value:
            raise _rejection(device, model, program, _log(gl, shaders[key], linked[key]))
    return [linked[_key(program)] for program in model.programs]


def _key(program: Program) -> tuple[int, Triple]:
    return program.shader_index, program.workgroup_size


def _log(gl: GL, shader: int, program: int) -> str:
    compiling, linking = ctypes.create_string_buffer(_LOG_SIZE), ctypes.create_string_buffer(_LOG_SIZE)
    gl.GetShaderInfoLog(shader, _LOG_SIZE, None, compiling)
    gl.GetProgramInfoLog(program, _LOG_SIZE, None, linking)
    return (compiling.value + linking.value).decode(errors="replace").strip()


def _rejection(device: Device, model: CompiledModel, program: Program, log: str) -> DeviceError:
    lines = model.shader_source(program).splitlines()
    listing = "\n".join(f"{number:4} | {line}" for number, line in enumerate(lines, 1))
    ops = ", ".join(program.info.source_ops) or "none"
    return DeviceError(
        f"{device.renderer} rejected shader {program.shader_index} (source ops: {ops}):\n{log}\n\n{listing}"
    )
