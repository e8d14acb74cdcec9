"""Whether one of NVIDIA's closed libraries is at work."""

import ctypes
import re
from pathlib import Path

_CLOSED = re.compile(r"/lib(cublas|cudnn|cufft|curand|cusolver|cusparse|cutensor|cudss|npp|nvjpeg|nvinfer)[^/]*$")
_MOST_FRAMES = 256


def _closed_code() -> list[range]:
    """dladdr would search the symbols of PyTorch's libraries for each frame."""
    spans = []
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        if "/lib" in line and _CLOSED.search(line):
            start, end = line.partition(" ")[0].split("-")
            spans.append(range(int(start, 16), int(end, 16)))
    return spans


def is_called_by_closed_library() -> bool:
    frames = (ctypes.c_uint64 * _MOST_FRAMES)()
    count = ctypes.CDLL(None).backtrace(frames, _MOST_FRAMES)
    return any(address in span for span in _closed_code() for address in frames[:count])
