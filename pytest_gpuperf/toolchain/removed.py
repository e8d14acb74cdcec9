"""Names that older toolkits had, and the defines that bring them back."""

import re

_RENAMED = {
    "cudaThreadSynchronize": "cudaDeviceSynchronize",
    "cudaThreadExit": "cudaDeviceReset",
    **{
        f"cudaThread{name}": f"cudaDevice{name}"
        for name in ("SetLimit", "GetLimit", "SetCacheConfig", "GetCacheConfig")
    },
}
_WITHOUT_A_MASK = ("__shfl", "__shfl_up", "__shfl_down", "__shfl_xor")
# The headers still declare these, so only ptxas refuses them, and a define would spoil the headers.
_OLD_VOTE = "Instruction 'vote' without '.sync' is not supported"


def advice_on_removed_names(log: str) -> str:
    """To follow a compiler's log. Empty if that has no such name."""
    if _OLD_VOTE in log:
        return "\nThis code is for an older toolkit: use __ballot_sync, __any_sync and __all_sync, which take a mask."
    names = re.findall(r'identifier "(\w+)" is undefined', log)
    renamed = [f"{name}={_RENAMED[name]}" for name in _RENAMED if name in names]
    masked = [f"{name}(...)={name}_sync(0xffffffff, __VA_ARGS__)" for name in _WITHOUT_A_MASK if name in names]
    if not renamed and not masked:
        return ""
    lines = [
        "",
        "This code is for an older toolkit. To build it as it is, add these lines to the ini key gpuperf_defines:",
    ]
    lines += [f"  {define}" for define in (*renamed, *masked)]
    if masked:
        lines.append("That mask is right only where the whole warp takes part.")
    return "\n".join(lines)
