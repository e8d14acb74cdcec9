import os
import subprocess
import sys
from importlib.metadata import files
from pathlib import Path

from cuda.pathfinder import find_nvidia_header_directory

HERE = Path(__file__).parent
CLOSED_LIBRARY = """
extern "C" void* load(const char*, unsigned long, const char*, bool);
extern "C" void* load_own() { return load("theirs", 6, "theirs", false); }
"""


def test_the_listener_reads_the_drivers_own_structs(tmp_path):
    """A process has one driver and one listener for good, so the cases run in their own."""
    header = next(file.locate() for file in files("nvidia-cuda-cupti") if file.name == "cupti.h")
    includes = [f"-I{folder}" for folder in (header.parent, *map(find_nvidia_header_directory, ("cudart", "nvcc")))]
    compile_ = ["g++", "-std=c++17", "-shared", "-fPIC", "-Wl,-Bsymbolic", *includes]
    driver, closed = tmp_path / "libcuda.so.1", tmp_path / "libcublas.so.13"
    subprocess.run([*compile_, HERE / "mock_driver.cpp", "-Wl,-soname,libcuda.so.1", "-o", driver], check=True)
    subprocess.run(
        [*compile_, "-xc++", "-", "-xnone", driver, "-o", closed], input=CLOSED_LIBRARY, text=True, check=True
    )

    environment = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path), "CLOSED_LIBRARY": str(closed)}
    command = [sys.executable, "-m", "pytest", "--noconftest", "-p", "no:cacheprovider", HERE / "listener_cases.py"]
    done = subprocess.run(command, env=environment, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
