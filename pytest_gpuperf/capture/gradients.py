"""The gradients of a callable's arguments, and of the other tensors that it reaches."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from pytest_gpuperf.capture.reach import Named, gradients


class Gradients:
    def __init__(self, roots: Sequence[Named], arguments: Iterable[Any]) -> None:
        self._roots = roots
        self._needing = [argument for argument in arguments if getattr(argument, "requires_grad", False)]
        self._at_start: dict[int, tuple[Any, int]] = {}  # each with its version, by id
        self.are_forgone = False

    def drop_the_arguments(self) -> None:
        """A backward pass would add to them."""
        for argument in self._needing:
            argument.grad = None

    def forgo(self) -> bool:
        """Its arguments need none from now on. Returns whether any did."""
        for argument in self._needing:
            argument.requires_grad_(False)
        did_need, self._needing = bool(self._needing), []
        self.are_forgone |= did_need
        return did_need

    def note_start(self) -> None:
        self._at_start = {id(gradient): (gradient, gradient._version) for gradient in self._all()}

    def written(self) -> list[Any]:
        """Those that were made or changed since the start."""
        versions = {key: version for key, (_, version) in self._at_start.items()}
        written = [gradient for gradient in self._all() if versions.get(id(gradient)) != gradient._version]
        self._at_start = {}
        return written

    def _all(self) -> list[Any]:
        return [gradient for _, gradient in gradients(self._roots)] if "torch" in sys.modules else []
