"""CUPTI's callbacks: before and after a call of the driver, and when a module loads.

NVIDIA's cupti-python is not used: its release for CUDA 13.0, which PyTorch pins, has no wheel for Python 3.14.
"""

import atexit
import ctypes
import signal
import threading
from collections.abc import Callable, Iterable
from functools import cache

from cuda.pathfinder import load_nvidia_dynamic_lib

DRIVER_API, RESOURCE = 1, 3  # CUpti_CallbackDomain
MODULE_LOADED = 6  # CUpti_CallbackIdResource
ENTER = 0  # CUpti_ApiCallbackSite
# CUDA 13.0 has some 800.
_MOST_DRIVER_FUNCTIONS = 2000
# Long enough for a callback to have returned.
_RESEND_INTERRUPT_S = 0.05

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint32, ctypes.c_void_p)


class CallbackData(ctypes.Structure):
    """How each of these three begins."""

    _fields_ = (
        ("callbackSite", ctypes.c_int),
        ("functionName", ctypes.c_char_p),
        ("functionParams", ctypes.c_void_p),
        ("functionReturnValue", ctypes.POINTER(ctypes.c_int)),
    )


class ResourceData(ctypes.Structure):
    _fields_ = (
        ("context", ctypes.c_void_p),
        ("resourceHandle", ctypes.c_void_p),
        ("resourceDescriptor", ctypes.c_void_p),
    )


class ModuleResourceData(ctypes.Structure):
    _fields_ = (("moduleId", ctypes.c_uint32), ("cubinSize", ctypes.c_size_t), ("pCubin", ctypes.c_void_p))


@cache
def library() -> ctypes.CDLL | None:
    """Its functions return 0 for success."""
    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib("cupti").abs_path)
    except (RuntimeError, OSError):  # not found, or it does not load
        return None


def driver_functions(cupti: ctypes.CDLL) -> dict[str, int]:
    """The id of each one's callback, by its name."""
    ids, name = {}, ctypes.c_char_p()
    for callback_id in range(1, _MOST_DRIVER_FUNCTIONS):
        if not cupti.cuptiGetCallbackName(DRIVER_API, callback_id, ctypes.byref(name)) and name.value:
            ids[name.value.decode()] = callback_id
    return ids


class Subscription:
    """CUPTI serves one at a time. What a handler itself asks of the driver is not reported."""

    is_held = False  # by this plugin

    def __init__(
        self, cupti: ctypes.CDLL, on_call: Callable[[str, CallbackData], None], on_module: Callable[[bytes], None]
    ) -> None:
        self._cupti, self._on_call, self._on_module = cupti, on_call, on_module
        self._callback, self._handle = _Callback(self._dispatch), ctypes.c_void_p()
        self.ids = driver_functions(cupti)
        self._names = {callback_id: name for name, callback_id in self.ids.items()}
        self._handling: set[int] = set()  # the threads that are in a handler

    def start(self) -> int:
        """Returns CUPTI's status."""
        status: int = self._cupti.cuptiSubscribe(ctypes.byref(self._handle), self._callback, None)
        if not status:
            Subscription.is_held = True
            atexit.register(self.stop)  # libraries call the driver after Python ends
            self._cupti.cuptiEnableCallback(1, self._handle, RESOURCE, MODULE_LOADED)
        return status

    def stop(self) -> None:
        if Subscription.is_held:
            Subscription.is_held = False
            self._cupti.cuptiUnsubscribe(self._handle)

    def enable(self, functions: Iterable[str], is_enabled: bool) -> None:
        for name in functions:
            self._cupti.cuptiEnableCallback(int(is_enabled), self._handle, DRIVER_API, self.ids[name])

    def _dispatch(self, _user_data: int, domain: int, callback_id: int, data: int) -> None:
        try:
            self._hand_over(domain, callback_id, data)
        except KeyboardInterrupt:  # it cannot be raised through the driver, so it is sent again
            threading.Timer(_RESEND_INTERRUPT_S, signal.raise_signal, [signal.SIGINT]).start()

    def _hand_over(self, domain: int, callback_id: int, data: int) -> None:
        if domain == RESOURCE:
            module = ModuleResourceData.from_address(ResourceData.from_address(data).resourceDescriptor)
            self._on_module(ctypes.string_at(module.pCubin, module.cubinSize))
            return
        thread = threading.get_ident()
        if thread in self._handling:
            return
        self._handling.add(thread)
        try:
            self._on_call(self._names[callback_id], CallbackData.from_address(data))
        finally:
            self._handling.discard(thread)
