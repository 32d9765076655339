"""Photos as models take them."""

import numpy as np
from PIL import Image

FACE = (145, 40, 305, 200)
"""Where the face is in astronaut.png."""
EYE = (182, 80, 224, 122)


def pixels(path, height, width, box=None):
    """`[1, height, width, 3]` in uint8."""
    with Image.open(path) as image:
        return np.array(image.convert("RGB").resize((width, height), Image.Resampling.BILINEAR, box))[None]


def scaled(image, low=-1):
    """As float32 from `low` to 1."""
    return (image / 255 * (1 - low) + low).astype(np.float32)
