"""The driver's functions that capture follows, and the first arguments of each, as CUPTI hands them over."""

import ctypes
import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

_POINTER, _SIZE, _UINT = ctypes.c_uint64, ctypes.c_size_t, ctypes.c_uint


class Kind(Enum):
    LAUNCH = auto()
    COOPERATIVE_LAUNCH = auto()
    LAUNCH_WITH_CONFIG = auto()
    FILL = auto()
    COPY = auto()
    ALLOCATE = auto()
    MAP = auto()
    FREE = auto()
    GRAPH_LAUNCH = auto()
    OTHER_WORK = auto()
    LOAD = auto()
    GET_FROM_MODULE = auto()
    INSTANTIATE = auto()
    UPDATE_GRAPH = auto()
    SET_KERNEL_NODE = auto()
    SET_CHILD_NODE = auto()
    OTHER_GRAPH_EDIT = auto()
    DESTROY_GRAPH = auto()


# These matter whenever they come. The others only do while something is recorded.
ALWAYS_FOLLOWED = frozenset(
    {
        Kind.LOAD,
        Kind.GET_FROM_MODULE,
        Kind.INSTANTIATE,
        Kind.UPDATE_GRAPH,
        Kind.SET_KERNEL_NODE,
        Kind.SET_CHILD_NODE,
        Kind.OTHER_GRAPH_EDIT,
        Kind.DESTROY_GRAPH,
    }
)


def _struct(**fields: Any) -> type[ctypes.Structure]:
    return type("Arguments", (ctypes.Structure,), {"_fields_": list(fields.items())})


_SIZES: Mapping[str, Any] = {
    **{f"{sizes}Dim{axis}": _UINT for sizes in ("grid", "block") for axis in "XYZ"},
    "sharedMemBytes": _UINT,
}
_LAUNCH = {"f": _POINTER, **_SIZES, "hStream": _POINTER, "kernelParams": _POINTER}
# CUlaunchConfig. The bindings' class shows only those attributes that were set through it.
LaunchConfig = _struct(**_SIZES, hStream=_POINTER, attrs=_POINTER, numAttrs=_UINT)
LAUNCH_ATTRIBUTE_BYTES = 72
_COPY = _struct(target=_POINTER, source=_POINTER, size=_SIZE)
_HANDLES = _struct(first=_POINTER, second=_POINTER)
_HANDLE = _struct(first=_POINTER)
_NODE = _struct(first=_POINTER, node=_POINTER, value=_POINTER)

# The first that matches holds, for a name without the suffix of a default stream for each thread.
_FUNCTIONS: tuple[tuple[str, Kind, type[ctypes.Structure]], ...] = (
    ("cuLaunchKernel", Kind.LAUNCH, _struct(**_LAUNCH, extra=_POINTER)),
    ("cuLaunchCooperativeKernel", Kind.COOPERATIVE_LAUNCH, _struct(**_LAUNCH)),
    (
        "cuLaunchKernelEx",
        Kind.LAUNCH_WITH_CONFIG,
        _struct(config=_POINTER, f=_POINTER, kernelParams=_POINTER, extra=_POINTER),
    ),
    ("cuMemsetD8(_v2|Async)", Kind.FILL, _struct(target=_POINTER, value=ctypes.c_uint8 * 1, count=_SIZE)),
    ("cuMemsetD16(_v2|Async)", Kind.FILL, _struct(target=_POINTER, value=ctypes.c_uint8 * 2, count=_SIZE)),
    ("cuMemsetD32(_v2|Async)", Kind.FILL, _struct(target=_POINTER, value=ctypes.c_uint8 * 4, count=_SIZE)),
    ("cuMemcpy(Async)?|cuMemcpy(HtoD|DtoH|DtoD)(Async)?_v2", Kind.COPY, _COPY),
    ("cuMemAlloc(_v2|Async|FromPoolAsync)", Kind.ALLOCATE, _struct(result=_POINTER, size=_SIZE)),
    ("cuMemMap", Kind.MAP, _struct(address=_POINTER, size=_SIZE)),  # which is how JAX allocates
    ("cuMemFree(_v2|Async)|cuMemUnmap", Kind.FREE, _HANDLE),
    ("cuGraphLaunch", Kind.GRAPH_LAUNCH, _HANDLES),
    (
        # JAX learns through a host function that its work has ended. One that matters shows in a replay's results.
        r"cu(Launch(?!HostFunc)|Memcpy|Memset|MemPrefetch|MemBatch|MemDiscard|MemAllocManaged|MemAllocPitch)\w*"
        r"|cuStream(WriteValue|WaitValue|BatchMemOp|BeginCapture)\w*",
        Kind.OTHER_WORK,
        _struct(),
    ),
    (r"cuModuleLoad(Data|DataEx|FatBinary)?|cuLibraryLoad(Data|FromFile)", Kind.LOAD, _HANDLE),
    ("cuModuleGetFunction|cuLibraryGet(Kernel|Module)|cuKernelGetFunction", Kind.GET_FROM_MODULE, _HANDLES),
    (r"cuGraphInstantiate\w*", Kind.INSTANTIATE, _HANDLES),
    ("cuGraphExecUpdate(_v2)?", Kind.UPDATE_GRAPH, _HANDLES),
    ("cuGraphExecKernelNodeSetParams_v2", Kind.SET_KERNEL_NODE, _NODE),
    ("cuGraphExecChildGraphNodeSetParams", Kind.SET_CHILD_NODE, _NODE),
    (r"cuGraphExec\w*SetParams\w*|cuGraphNodeSetEnabled", Kind.OTHER_GRAPH_EDIT, _HANDLE),
    ("cuGraphExecDestroy", Kind.DESTROY_GRAPH, _HANDLE),
)


def classify(function: str) -> tuple[Kind, type[ctypes.Structure]] | None:
    name = re.sub("_pt(sz|ds)$", "", function)
    return next(((kind, layout) for pattern, kind, layout in _FUNCTIONS if re.fullmatch(pattern, name)), None)


def pointer_at(address: int) -> int:
    return _POINTER.from_address(address).value
