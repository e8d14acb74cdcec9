"""Notices what disturbs a measurement: other processes' work, throttling and a moving clock."""

import os
import statistics
import time
from pathlib import Path
from typing import Protocol

from pytest_gpuperf.devices.cuda.nvml import Monitor
from pytest_gpuperf.devices.process import WORKER_MODULE
from pytest_gpuperf.devices.protocol import Conditions

# The bits of nvmlClocksEventReasons.
_POWER_CAP = 0x4
_SLOWDOWNS = {0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "the power brake"}
# A clock within this share of its best cannot move a time past the drift margin.
_LOW_CLOCK = 0.9
# A desktop's compositor takes less than this share of the card's time, and any compute job more.
_BUSY_SHARE = 0.05
# Others' work comes in bursts, so it takes a while to be sure that there is none. With no other
# process in sight, a glance is kept for those that a container hides.
_GLANCE_S, _WATCH_S = 0.02, 0.25
# Two of NVML's longest periods, so that one lies wholly after our own work.
_MPS_PATIENCE_S, _MPS_POLL_S = 2.2, 0.05


class Spinner(Protocol):
    """The card gives processes turns, so a kernel that only reads the time sees the others' work as pauses."""

    def spin(self, seconds: float) -> object: ...

    def take_pauses(self) -> tuple[float, float]:
        """The seconds spent spinning since the last call, and how many of them paused."""


def _is_ours(pid: int) -> bool:
    """Other runs' workers are idle while this one holds the lock."""
    try:
        return pid == os.getpid() or WORKER_MODULE.encode() in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False


def _strangers(pids: set[int]) -> list[int]:
    """One of them is this process, also where a container shows it under another number."""
    others = sorted(pid for pid in pids if not _is_ours(pid))
    return [] if len(pids) == 1 else others


class Watch:
    def __init__(self, spinner: Spinner, monitor: Monitor) -> None:
        self._spinner, self._monitor = spinner, monitor
        self._readings: list[tuple[int, int]] = []  # the clock, and the reasons that hold it down

    def read_clock(self) -> None:
        if mhz := self._monitor.sm_clock_mhz():
            self._readings.append((mhz, self._monitor.throttle_reasons()))

    def forget(self) -> None:
        self._readings = []
        self._spinner.take_pauses()

    def conditions(self) -> Conditions:
        readings, self._readings = self._readings, []
        usual_mhz = statistics.median_low(mhz for mhz, _ in readings) if readings else None
        capped = any(reasons & _POWER_CAP for _, reasons in readings)
        seen = [self._turns_taken() or self._mps_work(), usual_mhz and self._low_clock(readings, usual_mhz, capped)]
        return Conditions(tuple(text for text in seen if text), usual_mhz, capped)

    def _turns_taken(self) -> str | None:
        pids = self._monitor.processes()
        strangers = _strangers(pids)
        spun_s, paused_s = self._spinner.take_pauses()
        # A single pause proves nothing, but is a reason to look for longer.
        is_alone, watched_s = bool(pids) and not strangers, 0.0
        while paused_s < _BUSY_SHARE * max(spun_s, _WATCH_S):
            if watched_s >= (_GLANCE_S if is_alone and paused_s < _BUSY_SHARE * spun_s else _WATCH_S):
                return None
            self._spinner.spin(_GLANCE_S)
            more_s, more_paused_s = self._spinner.take_pauses()
            watched_s, spun_s, paused_s = watched_s + _GLANCE_S, spun_s + more_s, paused_s + more_paused_s
        listed = f" (NVML lists pid {', '.join(map(str, strangers))})" if strangers else ""
        return f"another process took {paused_s / spun_s:.0%} of the card's time{listed}"

    def _mps_work(self) -> str | None:
        """Clients of one MPS server run side by side, with no pauses. But the card is then not idle when we are."""
        if not _strangers(self._monitor.mps_clients()):
            return None
        deadline = time.monotonic() + _MPS_PATIENCE_S
        while (percent := self._monitor.utilization_percent()) != 0:
            if percent is None:
                return "other MPS clients share the card, and NVML cannot tell whether they are idle"
            if time.monotonic() > deadline:
                return f"other MPS clients keep the card {percent}% busy"
            time.sleep(_MPS_POLL_S)
        return None

    def _low_clock(self, readings: list[tuple[int, int]], usual_mhz: int, capped: bool) -> str | None:
        best_mhz = max(mhz for mhz, _ in readings)
        # A slice's power goes to the other slices too.
        named = _SLOWDOWNS | ({_POWER_CAP: "the power cap that all slices share"} if self._monitor.is_slice else {})
        causes = dict.fromkeys(name for bit, name in named.items() if any(reasons & bit for _, reasons in readings))
        top_mhz = self._monitor.max_sm_clock_mhz
        if causes and (top_mhz is None or usual_mhz < _LOW_CLOCK * top_mhz):
            return f"the card was throttled to {usual_mhz} MHz by {' and '.join(causes)}"
        if not capped and usual_mhz < _LOW_CLOCK * best_mhz:
            return f"the card's clock moved between {usual_mhz} and {best_mhz} MHz"
        return None
