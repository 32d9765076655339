"""Turns an artifact's shaders into GL programs."""

import ctypes
from contextlib import ExitStack

from gpuc.artifact import CompiledModel, Program, Triple
from gpuc.errors import DeviceError
from gpuc.runtime.binaries import BinaryCache
from gpuc.runtime.device import Device
from gpuc.runtime.gl import GL, GL_COMPUTE_SHADER, GL_LINK_STATUS, GL_PROGRAM_BINARY_RETRIEVABLE_HINT

_LOG_SIZE = 1 << 16


def link_programs(gl: GL, device: Device, model: CompiledModel, cleanup: ExitStack, cache: bool) -> list[int]:
    """The GL program for each of the model's programs. Those with one shader and workgroup size share one."""
    if "GL_KHR_parallel_shader_compile" in device.limits.extensions:
        gl.compile_in_parallel()
    names, programs = {}, {}
    for key, program in {_key(program): program for program in model.programs}.items():
        names[key] = name = gl.new_program(cleanup)
        programs[name] = program
    # A software renderer stands in for a board, but would compute mediump in fp32.
    sources = {name: model.shader_source(program, device.software) for name, program in programs.items()}
    binaries = BinaryCache(gl, device) if cache else None

    # A driver works on programs in parallel, but only until somebody asks how one of them went.
    restored = {name for name, source in sources.items() if binaries and binaries.restore(name, source)}
    missing = [name for name in sources if not (name in restored and gl.program_integer(name, GL_LINK_STATUS))]
    shaders = {name: _compile(gl, name, sources[name]) for name in missing}
    for name in missing:
        gl.ProgramParameteri(name, GL_PROGRAM_BINARY_RETRIEVABLE_HINT, cache)
        gl.LinkProgram(name)
    for name in missing:
        if not gl.program_integer(name, GL_LINK_STATUS):
            program = programs[name]
            what = f"shader {program.shader_index} (source ops: {', '.join(program.info.source_ops) or 'none'})"
            raise _rejection(device, what, sources[name], _log(gl, shaders[name], name))
        if binaries:
            binaries.save(name, sources[name])
    return [names[_key(program)] for program in model.programs]


def link_source(gl: GL, device: Device, source: str, cleanup: ExitStack) -> int:
    """One of the runtime's own shaders."""
    shader = _compile(gl, name := gl.new_program(cleanup), source)
    gl.LinkProgram(name)
    if not gl.program_integer(name, GL_LINK_STATUS):
        raise _rejection(device, "a conversion's shader", source, _log(gl, shader, name))
    return name


def _compile(gl: GL, program: int, source: str) -> int:
    shader = gl.CreateShader(GL_COMPUTE_SHADER)
    gl.AttachShader(program, shader)
    gl.DeleteShader(shader)  # It lives on for as long as its program.
    gl.ShaderSource(shader, 1, ctypes.byref(ctypes.c_char_p(source.encode())), None)
    gl.CompileShader(shader)
    return shader


def _key(program: Program) -> tuple[int, Triple]:
    return program.shader_index, program.workgroup_size


def _log(gl: GL, shader: int, program: int) -> str:
    compiling, linking = ctypes.create_string_buffer(_LOG_SIZE), ctypes.create_string_buffer(_LOG_SIZE)
    gl.GetShaderInfoLog(shader, _LOG_SIZE, None, compiling)
    gl.GetProgramInfoLog(program, _LOG_SIZE, None, linking)
    return (compiling.value + linking.value).decode(errors="replace").strip()


def _rejection(device: Device, what: str, source: str, log: str) -> DeviceError:
    listing = "\n".join(f"{number:4} | {line}" for number, line in enumerate(source.splitlines(), 1))
    return DeviceError(f"{device.renderer} rejected {what}:\n{log}\n\n{listing}")
