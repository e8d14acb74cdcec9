"""The L2 cache, and what one run could leave in it for the next."""

from dataclasses import dataclass

from cuda.bindings import driver
from cupy.cuda import runtime

from pytest_gpuperf.devices.cuda.own_kernels import OwnKernel
from pytest_gpuperf.devices.protocol import Sampling

_SET_ASIDE = driver.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE
_LOAD_BYTES = 16


class L2Cache:
    def __init__(self, size_bytes: int, flush: OwnKernel, stream: int) -> None:
        self._flush, self._stream = flush, stream
        # The cache does not always evict its oldest line, so one pass over its size would leave some.
        self._buffer_bytes = 2 * size_bytes
        self._buffer: int = runtime.malloc(self._buffer_bytes)

    def owns(self, address: int) -> bool:
        return 0 <= address - self._buffer < self._buffer_bytes

    def flush_for(self, sampling: Sampling) -> None:
        """Isolated, it leaves no dirty line, which the next kernel would pay to write back, and no persisting one."""
        if sampling.is_isolated:
            self._flush(self._stream, self._buffer, self._buffer_bytes // _LOAD_BYTES, self._buffer)
        elif sampling.cache == "cold":
            runtime.memsetAsync(self._buffer, 0, self._buffer_bytes, self._stream)


def set_aside_bytes() -> int | None:
    """How much of the cache this context gives to persisting lines. None on a card that has none."""
    size_bytes: int | None = driver.cuCtxGetLimit(_SET_ASIDE)[1]
    return size_bytes


@dataclass
class Persistence:
    """What a test may do to the context that it shares with the plugin. A larger set-aside slows every other kernel."""

    default_bytes: int | None
    has_been_set_aside: bool = False

    def reset(self) -> None:
        if self.default_bytes is None:
            return
        if set_aside_bytes() != self.default_bytes:
            self.has_been_set_aside = True
            driver.cuCtxSetLimit(_SET_ASIDE, self.default_bytes)
        window = driver.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
        driver.cuStreamSetAttribute(0, window, driver.CUstreamAttrValue())
        driver.cuCtxResetPersistingL2Cache()
