"""Compiles the worker's own kernels."""

from pathlib import Path

from cuda import bindings

from pytest_gpuperf.errors import DeviceFaultError
from pytest_gpuperf.toolchain.cache import cached


def own_cubin(name: str, arch: str, cache_dir: Path) -> bytes:
    """With NVRTC, as a machine that only runs `.cubin` files needs no nvcc.

    CuPy's own cache would load NVRTC in every run, which takes 50 MB and over a tenth of a second.
    """
    source = Path(__file__).with_name(name).read_bytes()

    def compile_it() -> bytes:
        from cuda.bindings import nvrtc

        _, program = nvrtc.nvrtcCreateProgram(source, name.encode(), 0, [], [])
        (status,) = nvrtc.nvrtcCompileProgram(program, 1, [f"--gpu-architecture={arch}".encode()])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            nvrtc.nvrtcGetProgramLog(program, log := bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1]))
            raise DeviceFaultError(f"NVRTC cannot compile for {arch}: {log.decode(errors='replace').strip(chr(0))}")
        nvrtc.nvrtcGetCUBIN(program, cubin := bytearray(nvrtc.nvrtcGetCUBINSize(program)[1]))
        return bytes(cubin)

    # A cubin from one release of CUDA needs a driver of that release or later.
    return cached(cache_dir, (source, arch, bindings.__version__), compile_it)
