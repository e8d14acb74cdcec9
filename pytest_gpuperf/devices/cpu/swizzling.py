"""Where the copy engine and the tensor cores put a tile's bytes, so that its columns are spread over the banks."""

import numpy as np
from numpy.typing import NDArray

CHUNK_BYTES = 16
_LINE_BYTES = 128


def swizzled(addresses: NDArray[np.int64], span_bytes: int, first_line: int = 0) -> NDArray[np.int64]:
    """Chunks trade places within each span, by the number of their line. It goes by the hardware's own addresses."""
    chunks = max(1, span_bytes // CHUNK_BYTES)
    return addresses ^ (addresses // _LINE_BYTES - first_line) % chunks * CHUNK_BYTES
