"""Reads a CUDA graph as the events that a launch of it stands for. The graph may be gone by then, so this is early."""

import ctypes
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import Any

from cuda.bindings import driver

from pytest_gpuperf.capture.events import Copied, Event, Filled, Launched
from pytest_gpuperf.capture.spans import Span
from pytest_gpuperf.devices.cuda.launch_reader import LaunchReader, read_attributes
from pytest_gpuperf.errors import CaptureError
from pytest_gpuperf.model.steps import Attributes

Nodes = dict[int, list[Event]]  # by the node's handle, in the order in which they run

_TYPE = driver.CUgraphNodeType
_NO_WORK = (_TYPE.CU_GRAPH_NODE_TYPE_EMPTY, _TYPE.CU_GRAPH_NODE_TYPE_EVENT_RECORD, _TYPE.CU_GRAPH_NODE_TYPE_WAIT_EVENT)
_ATTRIBUTES = (
    driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
    driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
)


def _answer(result: tuple[Any, ...]) -> Any:
    """The first value."""
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise CaptureError(f"the driver does not show one of its graphs ({result[0].name})")
    return result[1]


class _Edge(ctypes.Structure):
    """CUgraphEdgeData."""

    _fields_ = (("ports", ctypes.c_uint8 * 2), ("type", ctypes.c_uint8), ("reserved", ctypes.c_uint8 * 5))


def _dependencies(node: int) -> dict[int, _Edge]:
    """The driver is asked directly, as cuda-bindings 13.0 does not return the edges' data intact."""
    count = ctypes.c_size_t(driver.cuGraphNodeGetDependencies(node)[-1])
    if not count.value:
        return {}
    nodes, edges = (ctypes.c_uint64 * count.value)(), (_Edge * count.value)()
    ask = ctypes.CDLL("libcuda.so.1").cuGraphNodeGetDependencies_v2
    status = driver.CUresult(ask(ctypes.c_void_p(node), nodes, edges, ctypes.byref(count)))
    return dict(zip(_answer((status, nodes)), edges, strict=True))


def flattened(nodes: Nodes) -> list[Event]:
    return [event for events in nodes.values() for event in events]


class GraphReader:
    def __init__(self, launches: LaunchReader) -> None:
        self._launches = launches

    def read(self, graph: int) -> Nodes:
        count = driver.cuGraphGetNodes(graph)[-1]
        handles = map(int, _answer(driver.cuGraphGetNodes(graph, count))) if count else ()
        dependencies = {node: _dependencies(node) for node in handles}
        nodes: Nodes = {}
        order = TopologicalSorter(dependencies)
        order.prepare()
        while ready := order.get_ready():
            side_by_side = {node: self._events(node, dependencies[node]) for node in ready}
            kernels = [events for events in side_by_side.values() if any(isinstance(e, Launched) for e in events)]
            if len(kernels) > 1:
                raise CaptureError("it launches a graph with branches, and a replay would not let them overlap")
            nodes |= side_by_side
            order.done(*ready)
        return nodes

    def kernel(self, parameters: Any, attributes: Attributes) -> Launched:
        """From a CUDA_KERNEL_NODE_PARAMS."""
        handle = int(parameters.func) or int(parameters.kern)
        return self._launches.read(handle, parameters, parameters.kernelParams, parameters.extra, attributes, stream=0)

    def _events(self, node: int, edges: dict[int, _Edge]) -> list[Event]:
        kind = _answer(driver.cuGraphNodeGetType(node))
        if kind == _TYPE.CU_GRAPH_NODE_TYPE_KERNEL:
            return [self.kernel(_answer(driver.cuGraphKernelNodeGetParams(node)), _attributes(node, edges))]
        if kind == _TYPE.CU_GRAPH_NODE_TYPE_MEMSET:
            return [_fill(_answer(driver.cuGraphMemsetNodeGetParams(node)))]
        if kind == _TYPE.CU_GRAPH_NODE_TYPE_MEMCPY:
            return [_copy(_answer(driver.cuGraphMemcpyNodeGetParams(node)))]
        if kind == _TYPE.CU_GRAPH_NODE_TYPE_GRAPH:
            return flattened(self.read(int(_answer(driver.cuGraphChildGraphNodeGetGraph(node)))))
        if kind in _NO_WORK:
            return []
        raise CaptureError(f"it launches a graph with a {kind.name}")


def _attributes(node: int, edges: dict[int, _Edge]) -> Attributes:
    answers = [(name, driver.cuGraphKernelNodeGetAttribute(node, name)) for name in _ATTRIBUTES]
    known = [(name, value) for name, (status, value) in answers if status == driver.CUresult.CUDA_SUCCESS]
    early = driver.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
    return replace(read_attributes(known), in_graph=True, programmatic=any(e.type == early for e in edges.values()))


def _fill(memset: Any) -> Filled:
    if memset.height > 1:
        raise CaptureError("it launches a graph with a fill in two dimensions")
    pattern = memset.value.to_bytes(4, "little")[: memset.elementSize]
    return Filled(Span(int(memset.dst), memset.width * memset.elementSize), pattern)


def _copy(memcpy: Any) -> Copied:
    is_flat = max(memcpy.Height, memcpy.Depth) <= 1 and not (memcpy.srcY or memcpy.srcZ or memcpy.dstY or memcpy.dstZ)
    if not is_flat or driver.CUmemorytype.CU_MEMORYTYPE_ARRAY in (memcpy.srcMemoryType, memcpy.dstMemoryType):
        raise CaptureError("it launches a graph with a copy in several dimensions")
    host = driver.CUmemorytype.CU_MEMORYTYPE_HOST
    source = memcpy.srcHost if memcpy.srcMemoryType == host else memcpy.srcDevice
    target = memcpy.dstHost if memcpy.dstMemoryType == host else memcpy.dstDevice
    return Copied(int(target) + memcpy.dstXInBytes, int(source) + memcpy.srcXInBytes, memcpy.WidthInBytes)
