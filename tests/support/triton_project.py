"""A user's project with a Triton kernel. Importing this skips a test module where Triton is missing."""

import struct

import pytest

pytest.importorskip("triton", reason='needs Triton: pip install "triton>=3.6"')

# pytester forgets the modules that a run inside this process imports.
import triton.compiler.code_generator  # noqa: F401

import pytest_gpuperf.toolchain.triton.backend  # noqa: F401

IMPORTS = "import triton, triton.language as tl\n"


def twice_triton(factor=2, *, decorator="", parameters="", spoil="", name="twice"):
    """As `twice_source`: y = factor * x, in a time proportional to `steps`."""
    return f"""{IMPORTS}
{decorator}
@triton.jit
def {name}(x, y, n, steps, BLOCK: tl.constexpr{parameters}):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at, mask=at < n)
    work = value
    for _ in range(steps):
        work = work * 0.5 + 0.25
    tl.store(y + at, tl.where(work > 1e9, work, {factor} * value), mask=at < n)
    {spoil}
"""


def triton_test(launch="constants={'BLOCK': 256}", *, steps=16, grid=None, args=None, call="", name="twice"):
    grid = grid or "lambda meta: (triton.cdiv(4000, meta['BLOCK']),)"
    return f"""
def test_twice(gpuperf):
    x = gpuperf.rng.standard_normal(4000, dtype=np.float32)
    y = Out(4000, np.float32)
    gpuperf(Kernel({name})({grid}, args={args or f"(x, y, 4000, {steps})"}, {launch}), reference=2 * x, {call})
"""


def steps_of(step):
    return next(struct.unpack("<i", a.data)[0] for a in step.call.arguments if a.name == "steps")
