"""Segments a stream of frames. While the GPU computes one, the next is prepared and sent.

usage: stream_frames.py SELFIE.gpuc PHOTO
"""

import sys
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

import gpuc

AHEAD = 2


def stream(session: gpuc.Session, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    (image,), (mask,) = session.inputs, session.outputs
    futures = deque()
    for frame in frames:
        futures.append(session.submit({image.name: frame}))
        if len(futures) > AHEAD:
            yield futures.popleft().result()[mask.name]
    yield from (future.result()[mask.name] for future in futures)


def main(artifact: str, photo_path: str) -> None:
    photo = Image.open(photo_path).convert("RGB")
    with gpuc.Session(gpuc.load(artifact)) as session:
        _, height, width, _ = session.inputs[0].shape
        turned = (photo.rotate(angle).resize((width, height)) for angle in range(0, 25, 5))
        for number, mask in enumerate(stream(session, (np.float32(frame)[None] / 255 for frame in turned))):
            print(f"Frame {number}: a person covers {mask.mean():.0%}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
