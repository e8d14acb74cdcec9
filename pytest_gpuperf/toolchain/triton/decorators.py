"""Does what @triton.autotune and @triton.heuristics would, but for the timing."""

from collections.abc import Mapping, Sequence
from typing import Any

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.workload.triton_call import CONFIG, TritonCall, layers_of


def _spelled(config: Any) -> str:
    return " ".join(
        f"{name}={value}" for name, value in config.all_kwargs().items() if (name, value) != ("num_ctas", 1)
    )


def _configs(tuner: Any, named: Mapping[str, object], keywords: Mapping[str, object]) -> dict[str, Any]:
    """Those that agree with what the call gives itself."""
    configs = tuner.configs
    if tuner.early_config_prune:
        configs = tuner.early_config_prune(configs, dict(named), **keywords)
    if not configs:
        raise InputError("early_config_prune leaves none of its configurations")
    agreeing = [c for c in configs if all(keywords.get(name, value) == value for name, value in c.all_kwargs().items())]
    return {_spelled(config): config for config in agreeing or configs[:1]}


def apply_decorators(
    function: Any, arguments: Sequence[object], keywords: Mapping[str, object], call: TritonCall
) -> tuple[dict[str, object], list[str]]:
    """The keywords that reach @triton.jit, and the names of the configurations. The first is the default."""
    *decorators, jit = layers_of(function)
    named, keywords, names = dict(zip(jit.arg_names, arguments, strict=False)), dict(keywords), list[str]()
    options = {name: value for name, value in call.chosen.items() if name != CONFIG}
    for decorator in decorators:
        if hasattr(decorator, "configs"):
            configs = _configs(decorator, named, keywords)
            names = list(configs)
            config = configs.get(str(call.chosen.get(CONFIG, names[0])))
            if config is None:
                raise InputError(f"@triton.autotune has no configuration {call.chosen[CONFIG]} for this launch")
            if config.pre_hook:
                raise InputError(
                    "its triton.Config has a pre_hook, which cannot run beside a compiled kernel. Pass the function "
                    "under @triton.autotune, its `.fn`; InOut and Scratch(fill=) prepare memory before every run"
                )
            keywords = config.all_kwargs() | keywords | options
        else:
            for name, heuristic in decorator.values.items():
                keywords[name] = heuristic(named | keywords)
    return keywords | options, names
