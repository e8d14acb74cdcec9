"""In a run for several architectures, a test that asks which one it is for runs once for each."""

from collections.abc import Sequence

from pytest_gpuperf.devices.protocol import Device


class Turns:
    def __init__(self, devices: Sequence[Device]) -> None:
        self.current = list(devices)  # that a call of the fixture is judged on
        self._waiting: list[Device] = []

    def single(self) -> Device:
        """The others then wait for turns of their own."""
        self._waiting += self.current[1:]
        del self.current[1:]
        return self.current[0]

    @property
    def has_next(self) -> bool:
        return bool(self._waiting)

    def advance(self) -> None:
        self.current = [self._waiting.pop(0)]
