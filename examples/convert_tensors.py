"""Takes a picture through a texture and a buffer, and back, changing its size, layout and type on the GPU.

usage: convert_tensors.py PHOTO
"""

import sys

import numpy as np
from PIL import Image

import gpuc
from gpuc import TensorObjectDef


def main(photo_path: str) -> None:
    pixels = np.asarray(Image.open(photo_path).convert("RGBA"))
    height, width, _ = pixels.shape
    context = gpuc.open_context()
    builder = gpuc.TensorObjectConverterBuilder(context)
    planes = TensorObjectDef((1, 224, 224, 3), "float16", "BCHW", "buffer")

    with gpuc.Texture(context, width, height) as frame, gpuc.Buffer(context, planes) as buffer:
        builder.make_converter(TensorObjectDef((1, height, width, 4), "uint8"), frame.definition).convert(pixels, frame)
        builder.make_converter(frame.definition, planes, scale=1 / 255).convert(frame, buffer)

        tie = gpuc.TensorTie(
            gpuc.TensorTieDef("image", "write", planes, TensorObjectDef(planes.dimensions)), buffer, builder
        )
        tie.copy_to_external_object()
        red, green, blue = np.mean(tie.get_external_object(), axis=(0, 1, 2))
        print(f"{frame.definition} became {planes}, of {buffer.size:,} bytes")
        print(f"Its mean colour is {red:.2f}, {green:.2f}, {blue:.2f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
