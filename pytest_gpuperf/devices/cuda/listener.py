"""Listens to what this process's libraries ask of the driver, and reports it as events."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar

from cuda.bindings import driver

from pytest_gpuperf.capture import events
from pytest_gpuperf.capture.modules import Module, Modules
from pytest_gpuperf.capture.pools import keep_jax_from_pooling
from pytest_gpuperf.capture.spans import Span
from pytest_gpuperf.devices.cuda import cupti
from pytest_gpuperf.devices.cuda.closed import is_called_by_closed_library
from pytest_gpuperf.devices.cuda.driver_calls import ALWAYS_FOLLOWED, Kind, LaunchConfig, classify, pointer_at
from pytest_gpuperf.devices.cuda.graph_reader import GraphReader, Nodes, flattened
from pytest_gpuperf.devices.cuda.launch_reader import LaunchReader, attributes_of, stream_of
from pytest_gpuperf.devices.cuda.profilers import before_pytorch_profiles
from pytest_gpuperf.errors import CaptureError
from pytest_gpuperf.model.steps import Attributes

Hear = Callable[[events.Event], None]

SEVERAL_SUBSCRIBERS = 39  # CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED
_TAKEN = "a profiler holds CUPTI"
_UNSEEN_GRAPH: Nodes = {0: [events.Unsupported("it launches a graph that was made before pytest started its session")]}


def _ignore(event: events.Event) -> None:
    pass


def _load_into_new_context(kernel: int) -> None:
    """CUDA's runtime loads a module within its first launch, which is seldom followed. But each context loads it."""
    status, device = driver.cuCtxGetDevice()
    if status:
        return
    status, context = driver.cuCtxCreate(None, 0, device)
    if status:
        return
    try:
        driver.cuKernelGetFunction(kernel)
    finally:
        driver.cuCtxDestroy(context)  # which makes the former context current again


class Listener:
    """One for as long as the process lives, or until a profiler starts: a module is reported only when it loads."""

    _started: ClassVar["Listener | None"] = None
    _why_not_started: ClassVar[str] = "pytest's process was not listening for kernels"

    @classmethod
    def start(cls, *, gives_way: bool = False) -> "Listener | None":
        """If that fails, `get` says why. One that `gives_way` leaves CUPTI to PyTorch's profiler when that starts."""
        if cls._started:
            return cls._started
        library = cupti.library()
        if library is None:
            cls._why_not_started = "CUPTI is missing: see gpuperf doctor"
            return None
        listener = cls(library, gives_way)
        if status := listener._subscription.start():
            is_taken = status == SEVERAL_SUBSCRIBERS
            cls._why_not_started = _TAKEN if is_taken else f"CUPTI does not start (error {status})"
            return None
        listener._subscription.enable(listener._always_followed, is_enabled=True)
        keep_jax_from_pooling()
        cls._started = listener
        return listener

    @classmethod
    def get(cls) -> "Listener":
        if cls._started is None:
            raise CaptureError(cls._why_not_started)
        return cls._started

    def __init__(self, library: Any, gives_way: bool) -> None:
        self._must_watch_for_profiler = gives_way
        self._subscription = cupti.Subscription(library, self._on_call, self._on_module)
        self._functions = {name: found for name in self._subscription.ids if (found := classify(name))}
        self._always_followed = {name for name, (kind, _) in self._functions.items() if kind in ALWAYS_FOLLOWED}
        self._modules = Modules(_load_into_new_context)
        self._launches = LaunchReader(self._modules)
        self._graph_reader = GraphReader(self._launches)
        self._graphs: dict[int, Nodes] = {}  # by the handle of what was instantiated
        self._loaded: dict[int, list[Module]] = defaultdict(list)  # by thread, since its last call began
        self._announced: dict[int, list[events.Event]] = {}  # by thread, of the call that it is in
        self._before: Hear = _ignore
        self._after: Hear = _ignore
        self._turn = threading.RLock()

    @contextmanager
    def listening(self, before: Hear, after: Hear = _ignore) -> Iterator[None]:
        """Each event goes to `before`. Work goes to `after` too once it is queued, unless it is a graph's."""
        followed = self._functions.keys() - self._always_followed
        self._before, self._after = before, after
        self._subscription.enable(followed, is_enabled=True)
        try:
            yield
        finally:
            self._subscription.enable(followed, is_enabled=False)
            self._before, self._after = _ignore, _ignore

    def watch_for_profiler(self) -> None:
        """This is worth calling whenever PyTorch may have been imported since."""
        if self._must_watch_for_profiler and before_pytorch_profiles(self._give_way):
            self._must_watch_for_profiler = False

    def _give_way(self) -> None:
        """For good, as that profiler never unsubscribes."""
        self._subscription.stop()
        Listener._started, Listener._why_not_started = None, _TAKEN

    def _on_module(self, image: bytes) -> None:
        self.watch_for_profiler()
        module = Module(image, is_called_by_closed_library())
        self._modules.add(module)
        self._loaded[threading.get_ident()].append(module)

    def _on_call(self, function: str, call: cupti.CallbackData) -> None:
        """Nothing can be raised through the driver."""
        kind, layout = self._functions[function]
        arguments = layout.from_address(call.functionParams)
        try:
            with self._turn:
                if call.callbackSite == cupti.ENTER:
                    self._enter(function, kind, arguments)
                elif not call.functionReturnValue[0]:
                    self._leave(function, kind, arguments)
        except CaptureError as error:
            self._before(events.Unsupported(str(error)))
        except Exception as error:
            self._before(events.Unsupported(f"its call of {function} could not be followed: {error!r}"))

    def _enter(self, function: str, kind: Kind, arguments: Any) -> None:
        thread = threading.get_ident()
        self._loaded[thread], self._announced[thread] = [], []
        work = self._work(function, kind, arguments)
        self._announced[thread] = [] if kind is Kind.GRAPH_LAUNCH else work
        for event in work:
            self._before(event)

    def _work(self, function: str, kind: Kind, arguments: Any) -> list[events.Event]:
        match kind:
            case Kind.LAUNCH | Kind.COOPERATIVE_LAUNCH | Kind.LAUNCH_WITH_CONFIG:
                return self._launch(kind, arguments)
            case Kind.FILL:
                pattern = bytes(arguments.value)
                return [events.Filled(Span(arguments.target, arguments.count * len(pattern)), pattern)]
            case Kind.COPY:
                return [events.Copied(arguments.target, arguments.source, arguments.size)]
            case Kind.FREE:
                return [events.Freed(arguments.first)]
            case Kind.GRAPH_LAUNCH:
                work = flattened(self._graphs.get(arguments.first, _UNSEEN_GRAPH))
                stream = stream_of(arguments.second)
                return [replace(each, stream=stream) if isinstance(each, events.Launched) else each for each in work]
            case Kind.OTHER_WORK:
                return [events.Unsupported(f"it calls {function}, which a replay cannot do")]
        return []

    def _launch(self, kind: Kind, arguments: Any) -> list[events.Event]:
        sizes, attributes = arguments, Attributes(cooperative=kind is Kind.COOPERATIVE_LAUNCH)
        refusal = None
        if kind is Kind.LAUNCH_WITH_CONFIG:
            sizes = LaunchConfig.from_address(arguments.config)
            try:
                attributes = attributes_of(sizes)
            except CaptureError as error:
                refusal = str(error)
        stream, extra = sizes.hStream, getattr(arguments, "extra", 0)
        if driver.cuStreamIsCapturing(stream)[1]:  # it only becomes a graph's node, and waiting would spoil the graph
            return []
        launch = self._launches.read(arguments.f, sizes, arguments.kernelParams, extra, attributes, stream)
        return [replace(launch, refusal=refusal)]

    def _leave(self, function: str, kind: Kind, arguments: Any) -> None:
        thread = threading.get_ident()
        for event in self._announced.pop(thread, ()):
            self._after(event)
        if kind is Kind.ALLOCATE:
            self._before(events.Allocated(Span(pointer_at(arguments.result), arguments.size)))
        elif kind is Kind.MAP:
            self._before(events.Allocated(Span(arguments.address, arguments.size), is_mapped=True))
        elif kind in (Kind.LOAD, Kind.GET_FROM_MODULE):
            parent = arguments.second if kind is Kind.GET_FROM_MODULE else None
            self._modules.add_handle(pointer_at(arguments.first), self._loaded.pop(thread, []), parent)
        elif kind is Kind.DESTROY_GRAPH:
            self._graphs.pop(arguments.first, None)
        elif kind in ALWAYS_FOLLOWED:
            handle = pointer_at(arguments.first) if kind is Kind.INSTANTIATE else arguments.first
            try:
                self._graphs[handle] = self._edited_graph(function, kind, arguments)
            except Exception as error:  # it matters only if the graph is launched during a recording
                self._graphs[handle] = {0: [events.Unsupported(str(error))]}

    def _edited_graph(self, function: str, kind: Kind, arguments: Any) -> Nodes:
        if kind in (Kind.INSTANTIATE, Kind.UPDATE_GRAPH):
            return self._graph_reader.read(arguments.second)
        nodes = self._graphs.get(arguments.first, _UNSEEN_GRAPH)
        if kind is Kind.OTHER_GRAPH_EDIT or arguments.node not in nodes:
            raise CaptureError(f"it launches a graph that {function} has changed")
        if kind is Kind.SET_CHILD_NODE:
            return nodes | {arguments.node: flattened(self._graph_reader.read(arguments.value))}
        (old,) = nodes[arguments.node]
        assert isinstance(old, events.Launched)
        parameters = driver.CUDA_KERNEL_NODE_PARAMS(_ptr=arguments.value)
        return nodes | {arguments.node: [self._graph_reader.kernel(parameters, old.attributes)]}
