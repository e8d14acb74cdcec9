"""Tells a machine with no GPU from one whose GPU cannot be opened, by what CUDA said."""

import re

from pytest_gpuperf.errors import NoGpuError, UnusableGpuError

# An image for GPU machines has the driver's library, or the toolkit's stub of it, wherever it runs.
_NO_CARD = re.compile("NoDevice|NO_DEVICE|StubLibrary|STUB_LIBRARY")
# By the runtime's name for an error, and the driver's.
_REMEDIES = {
    "InsufficientDriver": "Upgrade the NVIDIA driver: CUDA 13 needs release 580 or later, and CUDA 12 release 525",
    "SystemDriverMismatch|SYSTEM_DRIVER_MISMATCH": (
        "The driver's library and its kernel module are of different releases: reboot, or reinstall the driver"
    ),
    "CompatNotSupportedOnDevice|COMPAT_NOT_SUPPORTED_ON_DEVICE": (
        "This GPU cannot use cuda-compat: take it off LD_LIBRARY_PATH, and upgrade the driver"
    ),
    "DevicesUnavailable|DEVICE_UNAVAILABLE": (
        "Another process holds it in exclusive mode, or its compute mode is prohibited: see nvidia-smi, "
        "and wait, or choose another with CUDA_VISIBLE_DEVICES"
    ),
    "SystemNotReady|SYSTEM_NOT_READY": "Start nvidia-fabricmanager, of the same release as the driver",
    "MemoryAllocation|OUT_OF_MEMORY": "Its memory is full: nvidia-smi shows which processes hold it",
    "install pytest-gpuperf": "",  # the message is its own remedy
}
_OTHERWISE = "See whether nvidia-smi works, and whether this user may open /dev/nvidia*"


def why_not_open(message: str) -> NoGpuError:
    if _NO_CARD.search(message):
        return NoGpuError(message)
    remedy = next((remedy for names, remedy in _REMEDIES.items() if re.search(names, message)), _OTHERWISE)
    return UnusableGpuError(f"the GPU cannot be opened: {message}\n{remedy}".strip())
