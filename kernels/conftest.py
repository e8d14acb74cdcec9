import numpy as np
import pytest


@pytest.fixture
def logits(gpuperf):
    """Makes inputs for a softmax. On ordinary values alone, one that subtracts the wrong maximum is still right."""

    def make(rows, cols, dtype):
        x = gpuperf.rng.standard_normal((rows, cols), dtype=np.float32)
        x[0] -= 200
        x[1, 0] = x[2, -1] = 200
        return x.astype(dtype)

    return make


@pytest.fixture
def activations(gpuperf):
    """Makes inputs for a layer norm. A mean of zero would hide its misuse, and only a small variance shows epsilon."""

    def make(rows, cols, dtype):
        x = 3 + gpuperf.rng.standard_normal((rows, cols), dtype=np.float32)
        x[0] /= 1000
        return x.astype(dtype)

    return make
