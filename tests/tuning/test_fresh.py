import ml_dtypes
import numpy as np
from support.building import builder_of

from pytest_gpuperf import InOut, Kernel, Out
from pytest_gpuperf.tuning.fresh import fresh_values


def test_fresh_values_keep_what_a_kernel_may_rely_on(compiler, tmp_path):
    rng = np.random.default_rng(0)
    given = {
        "x": rng.standard_normal(999, dtype="f4") * (rng.random(999) < 0.9),
        "half": rng.standard_normal(999).astype(ml_dtypes.bfloat16),
        "keys": np.sort(rng.random(999)),
        "indices": rng.integers(50, size=999),
        "offsets": np.arange(999),
        "zeros": np.zeros(999, "f4"),
    }
    (tmp_path / "k.cu").write_text(f"__global__ void k({', '.join(f'void* {name}' for name in (*given, 'y'))}) {{}}")
    arguments = InOut(given["x"]), *list(given.values())[1:], Out(1, "f4")
    workload = builder_of(compiler, Kernel(tmp_path / "k.cu", "k")(1, 1, arguments)).workload
    floats, others = fresh_values(workload, rng)
    assert (set(floats), set(others)) == ({"x", "half", "keys"}, {"indices"})
    fresh = {name: data.view(given[name].dtype) for name, data in (floats | others).items()}
    assert (np.sign(fresh["x"]) == np.sign(given["x"])).all()
    assert (abs(fresh["x"]) <= abs(given["x"])).all()
    assert (fresh["x"] != given["x"]).mean() > 0.8
    assert (np.diff(fresh["keys"]) >= 0).all()
    assert sorted(fresh["indices"]) == sorted(given["indices"])
