"""Fuzzes the artifact reader or a front end with atheris. The first files are those that the tests compile."""

import hashlib
import random
import subprocess
import sys
from pathlib import Path

import atheris
import click

_FOLDER = Path(__file__).parents[1] / "build/fuzz"
_LARGEST_SEED = 16 << 10


def pytest_configure() -> None:
    """As a plugin of pytest, this module keeps each small model and artifact that is made."""
    import gpuc.api

    compile_model = gpuc.api.compile

    def keep(kind: str, data: object) -> None:
        if isinstance(data, bytes) and len(data) <= _LARGEST_SEED:
            (_FOLDER / kind).mkdir(parents=True, exist_ok=True)
            (_FOLDER / kind / hashlib.sha1(data).hexdigest()).write_bytes(data)

    def keeping(source, **options):
        model = compile_model(source, **options)
        keep(model.manifest.origin.format, source)
        keep("artifact", model.to_bytes())
        return model

    gpuc.api.compile = keeping


@click.command(help=__doc__)
@click.argument("kind", type=click.Choice(["artifact", "tflite", "onnx"]))
@click.option("--seconds", default=600, show_default=True)
def main(kind: str, seconds: int) -> None:
    if not (_FOLDER / kind).exists():
        subprocess.run([sys.executable, "-m", "pytest", "-qn2", "-p", "scripts.fuzz", "tests/frontend"], check=True)
    # Coverage of the later stages would slow each run, and steer toward new shapes and not new damage.
    with atheris.instrument_imports(include=["gpuc"], exclude=["gpuc.kernels", "gpuc.ir.index"]):
        import gpuc.api
        import gpuc.frontend.onnx
        import gpuc.frontend.tflite  # noqa: F401
        from tests.fuzzing import TARGETS
    attempt, change = TARGETS[kind]

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        rng = random.Random(seed)
        return atheris.Mutate(data, max_size) if rng.random() < 0.2 else change(data, rng)[:max_size]

    flags = [f"-max_total_time={seconds}", "-timeout=120", "-rss_limit_mb=3000", f"-artifact_prefix={_FOLDER}/{kind}-"]
    atheris.Setup([sys.argv[0], *flags, str(_FOLDER / kind)], attempt, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
