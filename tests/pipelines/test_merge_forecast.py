"""Which merges a search may propose."""

import numpy as np
import pytest
from support.building import builder_of

from pytest_gpuperf import Kernel, Out
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.pipelines import merge_forecast
from pytest_gpuperf.pipelines.knobs import PIPELINE

SOURCE = """
__device__ float term(float a, float b) { return a * b; }
__global__ void dot(const float* a, const float* b, float* c, int n) {
  int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  float sum = 0;
  for (int k = 0; k < n; k++) sum += term(a[row * n + k], b[k * n + col]);
  c[row * n + col] = sum;
}
"""
A = np.ones((512, 512), "f4")
SMALL, LARGE = {"dot.merge_x": 2, "dot.merge_y": 2}, {"dot.merge_x": 16, "dot.merge_y": 16}
LIFTED = {PIPELINE: "lift"}


@pytest.fixture
def builder(compiler):
    return builder_of(compiler, Kernel(SOURCE, "dot")((16, 64), (32, 8), (A, A.copy(), Out(A.shape, "f4"), 512)))


def test_merges_that_cannot_be_built_are_refused(builder):
    assert builder.allows(LARGE | {"dot.unroll": 1})
    assert builder.allows(SMALL | {"dot.unroll": 128})
    assert builder.allows(SMALL | {"dot.geometry": False})
    assert builder.allows(SMALL | LIFTED)
    for settings in (
        LARGE | {"dot.unroll": 128},
        SMALL | {"dot.inline": "never"},
        SMALL | LIFTED | {"dot.geometry": False},
    ):
        assert not builder.allows(settings), settings
        with pytest.raises(InputError, match="cannot be merged"):
            builder.build(settings)


def test_only_the_first_question_about_a_merge_compiles(builder, monkeypatch):
    assert builder.allows(SMALL)
    monkeypatch.delattr(merge_forecast, "_outlines")
    assert not builder.allows(LARGE | {"dot.unroll": 64, "dot.alignment": False})
    assert builder.allows(LIFTED | {"dot.alignment": False})


def test_a_recipe_is_not_held_to_the_forecast(builder, monkeypatch):
    monkeypatch.setattr(merge_forecast.MergeForecast, "allows", lambda forecast, settings: False)
    assert builder.applicable(SMALL) == SMALL
