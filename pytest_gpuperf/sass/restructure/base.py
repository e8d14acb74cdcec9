"""What the passes over a nest share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.func import FuncOp


@dataclass(frozen=True)
class NestPass(ABC):
    name: ClassVar[str]

    @abstractmethod
    def apply(self, kernel: FuncOp) -> FuncOp:
        """The kernel that it is given stays as it is, so that several layouts can start from one."""
