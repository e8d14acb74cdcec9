"""Tells when PyTorch's profiler is about to subscribe to CUPTI. Were that taken, it would record no kernel."""

import functools
import sys
from collections.abc import Callable
from typing import Any


def before_pytorch_profiles(action: Callable[[], None]) -> bool:
    """Returns whether that is arranged, which it cannot be until PyTorch has been imported."""
    profile: Any = getattr(sys.modules.get("torch.autograd.profiler"), "profile", None)
    prepare = getattr(profile, "_prepare_trace", None)  # PyTorch has no public hook that comes early enough
    if prepare is None:
        return False

    @functools.wraps(prepare)
    def act_and_prepare(*args: object, **kwargs: object) -> object:
        action()
        return prepare(*args, **kwargs)

    profile._prepare_trace = act_and_prepare
    return True
