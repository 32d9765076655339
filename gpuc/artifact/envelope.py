"""What every version of the file has: an identifier near its start, and a checksum at its end."""

import zlib

from gpuc.errors import ArtifactError
from gpuc.mistakes import explain_mistake

IDENTIFIER = b"GPUC"
FORMAT_VERSION = 1
CHECKSUM_SIZE = 4

Bytes = bytes | bytearray | memoryview


def is_artifact(data: Bytes) -> bool:
    """Whether these bytes, of which the first eight are enough, claim to be a .gpuc file."""
    return data[4:8] == IDENTIFIER


def unseal(data: Bytes) -> memoryview:
    """The FlatBuffer inside an intact file."""
    view = memoryview(data).toreadonly()
    if not is_artifact(view):
        remedy = "make one from a .tflite or .onnx model with `gpuc compile MODEL`"
        raise ArtifactError(f"not a gpuc artifact: {explain_mistake(view) or remedy}")
    body = view[:-CHECKSUM_SIZE]
    if checksum(body) != view[-CHECKSUM_SIZE:]:
        raise ArtifactError("the artifact is truncated or damaged (its checksum is wrong). Copy or compile it again")
    return body


def checksum(body: Bytes) -> bytes:
    """What follows a FlatBuffer in its file."""
    return zlib.crc32(body).to_bytes(CHECKSUM_SIZE, "little")
