import re
from pathlib import Path

import numpy as np
from PIL import Image

from fixtures.download import fetch

EXAMPLE = Path(__file__).parents[2] / "examples/detect_faces.py"


def test_the_face_detector_finds_the_astronaut(gpuc, python):
    gpuc(["compile", str(fetch("face_detection_short_range.tflite")), "-o", "face.gpuc"])
    result = python(EXAMPLE, "face.gpuc", fetch("astronaut.png"), "faces.png")
    assert result.returncode == 0, result.stderr
    [box] = re.findall(r"from \((\d+), (\d+)\) to \((\d+), (\d+)\)", result.stdout)
    left, top, right, bottom = map(int, box)
    np.testing.assert_allclose([left, top, right, bottom], [179, 82, 274, 177], atol=1)  # From LiteRT's outputs.
    assert Image.open("faces.png").getpixel((left, top)) == (0, 255, 0)
