"""What NVML tells about a card. Every query may be unsupported, and none is needed to go on."""

import uuid
from typing import Any

try:
    import pynvml
except ImportError:
    pynvml = None

UNKNOWN = "unknown"
_SM_CLOCK = 1


def _ask(query: str, *arguments: object) -> Any:
    """None if there is no answer."""
    if pynvml is None or any(argument is None for argument in arguments):
        return None
    try:
        return getattr(pynvml, f"nvml{query}")(*arguments)
    except (pynvml.NVMLError, AttributeError):
        return None


class Monitor:
    def __init__(self, pci_bus_id: str, uuid_hex: str) -> None:
        _ask("Init")
        # By bus, not by number: NVML counts cards differently from CUDA.
        self._card = _ask("DeviceGetHandleByPciBusId", pci_bus_id)
        # A MIG slice has processes of its own, but its card's clocks. Other slices' work does not pause it.
        self._slice = None
        if (_ask("DeviceGetMigMode", self._card) or [0])[0]:
            self._slice = _ask("DeviceGetHandleByUUID", f"MIG-{uuid.UUID(uuid_hex)}")
        self.is_slice = self._slice is not None
        self.max_sm_clock_mhz: int | None = _ask("DeviceGetMaxClockInfo", self._card, _SM_CLOCK)

    def environment(self) -> dict[str, str]:
        power_limit_mw = _ask("DeviceGetEnforcedPowerLimit", self._card)
        values = {
            "driver": _ask("SystemGetDriverVersion"),
            "max_sm_clock_mhz": self.max_sm_clock_mhz,
            "power_limit_w": power_limit_mw and power_limit_mw // 1000,
        }
        return {name: UNKNOWN if value is None else str(value) for name, value in values.items()}

    def sm_clock_mhz(self) -> int | None:
        mhz: int | None = _ask("DeviceGetClockInfo", self._card, _SM_CLOCK)
        return mhz

    def throttle_reasons(self) -> int:
        reasons = _ask("DeviceGetCurrentClocksEventReasons", self._card)
        return int((_ask("DeviceGetCurrentClocksThrottleReasons", self._card) if reasons is None else reasons) or 0)

    def _pids(self, kind: str) -> set[int]:
        handle = self._slice if self.is_slice else self._card
        return {process.pid for process in _ask(f"DeviceGet{kind}RunningProcesses", handle) or ()}

    def processes(self) -> set[int]:
        """In a container these are the host's numbers, or there are none at all."""
        return self._pids("Compute") | self._pids("Graphics")

    def mps_clients(self) -> set[int]:
        return self._pids("MPSCompute")

    def utilization_percent(self) -> int | None:
        """Over NVML's last period, which lasts up to a second. A MIG slice has none."""
        rates = _ask("DeviceGetUtilizationRates", self._card)
        return None if rates is None else int(rates.gpu)
