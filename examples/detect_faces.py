"""Finds the faces in a photo with MediaPipe's short-range face detector, and draws them.

usage: detect_faces.py FACE.gpuc PHOTO OUT.png
"""

import sys
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import gpuc

SIDE = 128
GRIDS = (16, 2), (8, 6)  # The model scores boxes around fixed anchors: cells along a side, and anchors in a cell.


def anchor_centres() -> np.ndarray:
    """(x, y) in the model's pixels."""
    grids = [
        (np.indices((cells, cells))[::-1].reshape(2, -1).T.repeat(anchors, axis=0) + 0.5) * (SIDE / cells)
        for cells, anchors in GRIDS
    ]
    return np.concatenate(grids)


def decode(logits: np.ndarray, regressors: np.ndarray) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
    """Each face's probability, the two corners of its box, and its eyes, nose, mouth and ears."""
    points = regressors.reshape(len(logits), -1, 2)
    anchors = anchor_centres()
    centres, sizes = anchors + points[:, 0], points[:, 1]
    undecided = logits > 0
    while undecided.any():
        best = np.where(undecided, logits, -np.inf).argmax()
        corners = centres[best] + np.abs(sizes[best]) * [[-0.5], [0.5]]
        yield 1 / (1 + np.exp(-logits[best])), corners, anchors[best] + points[best, 2:]
        # Anchors near the best one see the same face.
        undecided &= ((centres < corners[0]) | (centres > corners[1])).any(axis=1)


def main(artifact: str, photo_path: str, output_path: str) -> None:
    photo = ImageOps.exif_transpose(Image.open(photo_path)).convert("RGB")
    square = ImageOps.pad(photo, (SIDE, SIDE), Image.Resampling.BILINEAR, centering=(0, 0))
    pixels = np.asarray(square, np.float32)[None] / 127.5 - 1

    with gpuc.Session(gpuc.load(artifact)) as session:
        outputs = session.run({"input": pixels})
        print(f"Ran on {session.device.renderer}")

    scale, draw = max(photo.size) / SIDE, ImageDraw.Draw(photo)
    faces = list(decode(outputs["classificators"].ravel(), outputs["regressors"][0]))
    for probability, corners, landmarks in faces:
        left, top, right, bottom = np.rint(corners * scale).astype(int).ravel().tolist()
        print(f"Found a face from ({left}, {top}) to ({right}, {bottom}), with probability {probability:.2f}")
        draw.rectangle((left, top, right, bottom), outline="lime", width=max(1, round(scale)))
        for landmark in landmarks * scale:
            draw.circle(landmark.tolist(), radius=scale * 0.7, fill="red")
    photo.save(output_path)
    print(f"Drew {len(faces)} {'face' if len(faces) == 1 else 'faces'} on {output_path}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
