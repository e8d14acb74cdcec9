"""Finding nvcc, and running it."""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pytest_gpuperf.errors import CompileError, CompilerMissingError
from pytest_gpuperf.toolchain.extras import fitting_cuda
from pytest_gpuperf.toolchain.removed import advice_on_removed_names
from pytest_gpuperf.toolchain.tools import locate, run_tool, stamp_of

# These change what nvcc does without showing on its command line.
NVCC_VARIABLES = (
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "CUDAFE_FLAGS",
    "NVVM_FLAGS",
    "LLVMC_FLAGS",
    "LLVMDIS_FLAGS",
    "OCG_FLAGS",
    "PTXAS_FLAGS",
    "NVASM_FLAGS",
    "NVDISASM_FLAGS",
    "NVLINK_FLAGS",
    "NV_NVVM_VERSION",
    "_NVVM_BRANCH_",
    "CICC_PATH",
    "NVVMIR_LIBRARY_DIR",
)
_HEADER_PACKAGES = {
    "cublas": "cuda-toolkit[cublas]",
    "cufft": "cuda-toolkit[cufft]",
    "curand": "cuda-toolkit[curand]",
    "cusolver": "cuda-toolkit[cusolver]",
    "cusparse": "cuda-toolkit[cusparse]",
    "cuda_profiler_api": "cuda-toolkit[profiler]",
    "cuda_runtime": "cuda-toolkit[cudart]",
    "crt/": "cuda-toolkit[crt]",
    "cub/": "cuda-toolkit[cccl]",
    "cuda/": "cuda-toolkit[cccl]",
    "nv/": "cuda-toolkit[cccl]",
    "thrust/": "cuda-toolkit[cccl]",
    "npp": "cuda-toolkit[npp]",
    "nvrtc": "cuda-toolkit[nvrtc]",
    "nvtx3/": "cuda-toolkit[nvtx]",
}


def pin_command(version: str) -> str:
    """The command that gets a toolkit release, given as `13` or `13.0.88`."""
    release = ".".join(version.split(".")[:2])
    if release.startswith("12"):
        return f"install CUDA {release} and set the ini key gpuperf_nvcc to its nvcc"
    return f'pip install "cuda-toolkit[nvrtc,cudart,cccl,crt,nvcc,nvvm]=={release}.*"'


@dataclass(frozen=True)
class Nvcc:
    path: Path
    version: str
    build: str  # tells this installation from any other, and from itself after an upgrade

    @property
    def identity(self) -> str:
        return repr((self.build, [os.environ.get(name) for name in NVCC_VARIABLES]))

    def options_of(self, tool: str) -> frozenset[str]:
        """The long options of `nvcc`, or of the `ptxas` that it runs."""
        return _options(self.path if tool == "nvcc" else self.path.with_name(tool), self.build)

    def run(self, arguments: Sequence[str], folder: Path) -> str:
        """Run in `folder` and return the log."""
        status, log = run_tool([self.path, *arguments], folder)
        if status == 0:
            return log
        if "Failed to preprocess host compiler properties" in log:
            raise CompilerMissingError(
                f"nvcc needs a host C++ compiler, and found none that works: apt install g++\n{log.strip()}"
            )
        raise CompileError(log.strip() + self._advice(log))

    def _advice(self, log: str) -> str:
        missing = re.search(r"fatal error: (.+?): No such file", log)
        if not missing:
            return advice_on_removed_names(log)
        header = missing[1]
        for prefix, package in _HEADER_PACKAGES.items():
            if header.startswith(prefix):
                release = ".".join(self.version.split(".")[:2])
                wheel = f" (the wheel nvidia-{prefix})" if f"[{prefix}]" in package else ""
                return f'\n{header} comes with pip install "{package}=={release}.*"{wheel}.'
        return f"\nGive the folder that holds {header} in include_dirs= or the ini key gpuperf_include_dirs."


@cache
def _options(tool: Path, build: str) -> frozenset[str]:
    try:
        text = subprocess.run([tool, "--help"], capture_output=True, text=True, check=False).stdout
    except OSError:  # as beside a script that wraps nvcc
        return frozenset()
    return frozenset(re.findall(r"^--[\w-]+", text, re.MULTILINE))


def _how_to_install() -> str:
    if fitting_cuda() == 12:
        return "CUDA 12's wheels have none: put the system's on PATH, or conda install -c conda-forge cuda-nvcc=12.9"
    return f"Install pytest-gpuperf[cu13], or the compiler alone: {pin_command('13')}"


def find_nvcc(configured: str | None) -> Nvcc:
    """The configured nvcc; else that of the toolkit's wheels, conda or CUDA_HOME; else that on PATH."""
    found = configured or locate("nvcc")
    if found is None:
        raise CompilerMissingError(f"no CUDA compiler (nvcc) was found. {_how_to_install()}")
    # nvcc looks for its tools beside the path it was started by, so a link to it must be followed.
    path = Path(found).resolve()
    try:
        banner = subprocess.run([path, "--version"], capture_output=True, text=True, check=False).stdout
    except OSError as error:
        raise CompilerMissingError(f"{found} does not run: {error.strerror}. {_how_to_install()}") from None
    version = re.search(r"\bV(\d+\.\d+\.\d+)", banner)
    if not version:
        raise CompilerMissingError(f"{found} is not nvcc: it reports no CUDA version. {_how_to_install()}")
    tools = (path, path.with_name("nvcc.profile"), path.with_name("ptxas"), path.parent.parent / "nvvm/bin/cicc")
    stamps = [(str(tool), stamp_of(tool)) for tool in tools if tool.exists()]
    return Nvcc(path, version[1], repr((banner, stamps)))
