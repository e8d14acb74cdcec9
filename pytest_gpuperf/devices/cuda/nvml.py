"""What NVML tells about a card. Every query may be unsupported, and none is needed to go on."""

from collections.abc import Callable

UNKNOWN = "unknown"


def read_environment(pci_bus_id: str) -> dict[str, str]:
    """By bus, not by number: NVML counts cards differently from CUDA."""
    environment = dict.fromkeys(("driver", "max_sm_clock_mhz", "power_limit_w"), UNKNOWN)
    try:
        import pynvml
    except ImportError:
        return environment

    def card() -> object:
        return pynvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id)

    queries: dict[str, Callable[[], object]] = {
        "driver": pynvml.nvmlSystemGetDriverVersion,
        "max_sm_clock_mhz": lambda: pynvml.nvmlDeviceGetMaxClockInfo(card(), pynvml.NVML_CLOCK_SM),
        "power_limit_w": lambda: pynvml.nvmlDeviceGetEnforcedPowerLimit(card()) // 1000,
    }
    for name, query in queries.items():
        try:
            pynvml.nvmlInit()
            environment[name] = str(query())
        except pynvml.NVMLError:
            continue
    return environment
