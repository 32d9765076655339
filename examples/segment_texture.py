"""Puts a person on a green background, from texture to texture, in an application's own GL context.

Nothing is read back between the frame and the composite. usage: segment_texture.py SELFIE.gpuc PHOTO OUT.png
"""

import sys

from OpenGL import EGL
from OpenGL import GLES3 as gl
from OpenGL.EGL.EXT.platform_base import eglGetPlatformDisplayEXT
from OpenGL.EGL.EXT.platform_device import EGL_PLATFORM_DEVICE_EXT
from OpenGL.GL.shaders import compileProgram, compileShader
from PIL import Image

import gpuc

VERTICES = """#version 310 es
out vec2 at;
void main() {
    at = vec2(gl_VertexID & 1, gl_VertexID >> 1) * 2.0;
    gl_Position = vec4(at * 2.0 - 1.0, 0, 1);
}"""
COMPOSITE = """#version 310 es
precision mediump float;
layout(binding = 0) uniform sampler2D frame;
layout(binding = 1) uniform sampler2D mask;
in vec2 at;
out vec4 colour;
void main() { colour = mix(vec4(0, 1, 0, 1), texture(frame, at), texture(mask, at).r); }"""


def make_context_current() -> None:
    """Headless. With a window, this would be glfw.make_context_current."""
    device = min(EGL.devices.devices(), key=lambda device: device.software)
    display = eglGetPlatformDisplayEXT(EGL_PLATFORM_DEVICE_EXT, device.handle, None)
    EGL.eglInitialize(display, None, None)
    version = (EGL.EGLint * 5)(EGL.EGL_CONTEXT_MAJOR_VERSION, 3, EGL.EGL_CONTEXT_MINOR_VERSION, 1, EGL.EGL_NONE)
    context = EGL.eglCreateContext(display, EGL.EGLConfig(), EGL.EGL_NO_CONTEXT, version)
    EGL.eglMakeCurrent(display, EGL.EGL_NO_SURFACE, EGL.EGL_NO_SURFACE, context)


def make_texture(width: int, height: int) -> int:
    gl.glBindTexture(gl.GL_TEXTURE_2D, texture := gl.glGenTextures(1))
    gl.glTexStorage2D(gl.GL_TEXTURE_2D, 1, gl.GL_RGBA8, width, height)
    gl.glTexParameteri(gl.GL_TEXTURE_2D, gl.GL_TEXTURE_MIN_FILTER, gl.GL_LINEAR)
    return texture


def main(artifact: str, photo_path: str, output_path: str) -> None:
    photo = Image.open(photo_path).convert("RGBA")
    make_context_current()
    shaders = compileShader(VERTICES, gl.GL_VERTEX_SHADER), compileShader(COMPOSITE, gl.GL_FRAGMENT_SHADER)
    program = compileProgram(*shaders)

    context = gpuc.adopt_context()
    with gpuc.Session(gpuc.load(artifact), context=context) as session:
        (image,), (person,) = session.inputs, session.outputs
        _, mask_height, mask_width, _ = person.shape
        mask, result, frame = (
            make_texture(mask_width, mask_height),
            make_texture(*photo.size),
            make_texture(*photo.size),
        )
        session.bind(image.name, gpuc.Texture.borrow(context, frame), scale=1 / 255)
        session.bind(person.name, gpuc.Texture.borrow(context, mask), scale=255)
        gl.glBindFramebuffer(gl.GL_FRAMEBUFFER, gl.glGenFramebuffers(1))
        gl.glFramebufferTexture2D(gl.GL_FRAMEBUFFER, gl.GL_COLOR_ATTACHMENT0, gl.GL_TEXTURE_2D, result, 0)

        # A camera's loop would repeat these three steps.
        gl.glBindTexture(gl.GL_TEXTURE_2D, frame)
        gl.glTexSubImage2D(gl.GL_TEXTURE_2D, 0, 0, 0, *photo.size, gl.GL_RGBA, gl.GL_UNSIGNED_BYTE, photo.tobytes())

        session.enqueue()

        for unit, texture in enumerate([frame, mask]):
            gl.glActiveTexture(gl.GL_TEXTURE0 + unit)
            gl.glBindTexture(gl.GL_TEXTURE_2D, texture)
        gl.glUseProgram(program)
        gl.glViewport(0, 0, *photo.size)
        gl.glDrawArrays(gl.GL_TRIANGLES, 0, 3)

    pixels = bytearray(photo.width * photo.height * 4)
    gl.glReadPixels(0, 0, *photo.size, gl.GL_RGBA, gl.GL_UNSIGNED_BYTE, pixels)
    Image.frombytes("RGBA", photo.size, bytes(pixels)).save(output_path)
    print(f"Composited {output_path} on {context.device.renderer}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
