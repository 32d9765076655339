"""Records what MediaPipe's own inference gives for face_landmark_with_attention, which LiteRT cannot run.

MediaPipe needs an older NumPy, so run this from the repository's root in an environment of its own:

    pip install mediapipe==0.10.21 pillow
    python -m tests.models.record_mediapipe MODEL ASTRONAUT_PNG
"""

import json
import sys
from pathlib import Path

from tests.models.photos import FACE, pixels

RECORD = Path(__file__).with_name("face_landmark_with_attention.json")
OUTPUTS = 7


def sample(values):
    """At most about 40 of an output's values. The step is prime, so that it meets every coordinate."""
    return values[:: 37 if len(values) > 1000 else 5 if len(values) > 40 else 1]


def run_mediapipe(model, image):
    import mediapipe

    ranges = " ".join(f"ranges {{ begin: {n} end: {n + 1} }}" for n in range(OUTPUTS))
    config = f"""
        input_stream: "image"
        node {{
            calculator: "TensorConverterCalculator" input_stream: "IMAGE:image" output_stream: "TENSORS:input"
            options {{ [mediapipe.TensorConverterCalculatorOptions.ext] {{ zero_center: false }} }}
        }}
        node {{ calculator: "TfLiteCustomOpResolverCalculator" output_side_packet: "OP_RESOLVER:resolver" }}
        node {{
            calculator: "InferenceCalculator" input_side_packet: "OP_RESOLVER:resolver"
            input_stream: "TENSORS:input" output_stream: "TENSORS:outputs"
            options {{
                [mediapipe.InferenceCalculatorOptions.ext] {{ model_path: "{model}" delegate {{ tflite {{}} }} }}
            }}
        }}
        node {{
            calculator: "SplitTensorVectorCalculator" input_stream: "outputs"
            {" ".join(f'output_stream: "tensor{n}"' for n in range(OUTPUTS))}
            options {{ [mediapipe.SplitVectorCalculatorOptions.ext] {{ {ranges} }} }}
        }}"""
    for n in range(OUTPUTS):
        streams = f'input_stream: "TENSORS:tensor{n}" output_stream: "FLOATS:floats{n}"'
        config += f' node {{ calculator: "TensorsToFloatsCalculator" {streams} }}'

    graph, outputs = mediapipe.CalculatorGraph(graph_config=config), {}
    for n in range(OUTPUTS):
        graph.observe_output_stream(
            f"floats{n}",
            lambda stream, packet: outputs.update({stream: mediapipe.packet_getter.get_float_list(packet)}),
        )
    graph.start_run()
    frame = mediapipe.packet_creator.create_image_frame(image, image_format=mediapipe.ImageFormat.SRGB)
    graph.add_packet_to_input_stream("image", frame.at(0))
    graph.close()
    return [outputs[f"floats{n}"] for n in range(OUTPUTS)]


if __name__ == "__main__":
    model, photo = sys.argv[1:]
    rows = [[round(x, 4) for x in sample(values)] for values in run_mediapipe(model, pixels(photo, 192, 192, FACE)[0])]
    RECORD.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
