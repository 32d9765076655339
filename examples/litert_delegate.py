"""Moves a LiteRT interpreter's work to the GPU.

usage: litert_delegate.py SELFIE.tflite PHOTO
"""

import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from gpuc.litert import Delegate


def main(model_path: str, photo_path: str) -> None:
    with Delegate(model_path) as delegate:
        interpreter = Interpreter(model_path, experimental_delegates=[delegate])
        interpreter.allocate_tensors()
        for partition in delegate.partitions:
            print(f"{len(partition.nodes)} nodes run on {delegate.context.device.renderer}")
        for reason in delegate.left_on_cpu.values():
            print(f"On the CPU: {reason}")

        (image,), (mask,) = interpreter.get_input_details(), interpreter.get_output_details()
        _, height, width, _ = image["shape"]
        photo = Image.open(photo_path).convert("RGB").resize((width, height))
        interpreter.set_tensor(image["index"], np.float32(photo)[None] / 255)
        interpreter.invoke()
        print(f"A person covers {interpreter.get_tensor(mask['index']).mean():.0%}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
