import numpy as np
import pytest

from gpuc import ir
from gpuc.compiler.pipeline import prepare
from gpuc.kernels.target import Target
from gpuc.ops import windows
from gpuc.passes.winograd import by_winograd, suits_winograd
from tests.graphs import assert_runs_as_meant, compile_ir, graph_of, large_gpu, meaning, weights
from tests.harness import assert_close, noise


def convolution(shape, outputs=18, **slide):
    x = ir.placeholder("x", shape, np.float32)
    return windows.convolve(x, weights(3, 3, shape[3], outputs), [windows.Slide(3, **slide)] * 2)


@pytest.mark.parametrize(
    ("shape", "before", "after"),
    [((1, 8, 8, 16), 1, 1), ((2, 7, 10, 17), 0, 0), ((1, 1, 5, 16), 1, 1), ((3, 4, 3, 20), 2, 0)],
)
def test_it_computes_the_convolution(shape, before, after):
    y = convolution(shape, before=before, after=after)
    assert suits_winograd(y)
    assert_runs_as_meant(graph_of(y), compile_ir(graph_of(by_winograd(y))), tolerance=1e-5)


def test_a_nan_spoils_only_the_results_whose_windows_hold_it():
    y, x = convolution((1, 9, 9, 16), before=1, after=1), noise(1, 9, 9, 16)
    x[0, 4, 3, 0] = np.nan
    assert_close(meaning(graph_of(by_winograd(y)), {"x": x}), meaning(graph_of(y), {"x": x}))


@pytest.mark.parametrize("slide", [{"stride": 2}, {"dilation": 2}])
def test_other_windows_do_not_suit_it(slide):
    assert not suits_winograd(convolution((1, 9, 9, 16), **slide))


def test_it_is_used_only_where_it_should_be_faster():
    def used(size, target, precision="fp32"):
        graph = prepare(graph_of(convolution((1, size, size, 128), 128)), target, precision)
        return any(x.shape[:2] == (4, 4) for x in ir.ancestors(graph.results))

    assert used(130, large_gpu())
    assert not any([used(5, large_gpu()), used(130, Target()), used(130, large_gpu(), "fp16")])
