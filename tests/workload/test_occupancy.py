import itertools
import subprocess

from pytest_gpuperf.model.occupancy import occupancy
from pytest_gpuperf.model.steps import Call, Code, KernelLaunch
from pytest_gpuperf.model.targets import TARGETS

SM_LIMITS = {arch: target.sm for arch, target in TARGETS.items() if target.sm}
ORACLE = r"""
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
  cudaOccDeviceProp card;
  cudaOccFuncAttributes kernel;
  cudaOccDeviceState state;
  cudaOccResult result;
  int threads;
  size_t dynamic;
  card.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024;
  card.regsPerBlock = card.regsPerMultiprocessor = 65536;
  card.warpSize = 32, card.sharedMemPerBlock = 48 << 10, card.numSms = 1;
  kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  while (scanf("%d %d %d %zu %zu %d %d %zu", &card.computeMajor, &card.computeMinor, &card.maxThreadsPerMultiprocessor,
               &card.sharedMemPerMultiprocessor, &card.reservedSharedMemPerBlock,
               &threads, &kernel.numRegs, &dynamic) == 8) {
    card.sharedMemPerBlockOptin = card.sharedMemPerMultiprocessor - card.reservedSharedMemPerBlock;
    kernel.maxDynamicSharedSizeBytes = card.sharedMemPerBlockOptin;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &card, &kernel, &state, threads, dynamic)) return 1;
    printf("%d\n", result.activeBlocksPerMultiprocessor);
  }
}
"""


def test_occupancy_agrees_with_the_toolkits_calculator(compiler, tmp_path):
    (tmp_path / "oracle.cpp").write_text(ORACLE)
    compiler.nvcc.run(["-c", "oracle.cpp"], tmp_path)
    subprocess.run(["g++", "oracle.o", "-o", "oracle"], cwd=tmp_path, check=True)
    cases = list(
        itertools.product(SM_LIMITS, (1, 32, 96, 200, 256, 1024), (8, 32, 33, 70, 168, 255), (0, 1, 7000, 49152, 64000))
    )
    lines, ours = [], []
    for arch, threads, registers, shared in cases:
        sm, code = SM_LIMITS[arch], Code("k", "k", b"", "", registers, 0, 0, 0, 0)
        card = f"{arch[3:-1]} {arch[-1]} {sm.threads} {sm.shared_kb << 10} {sm.reserved_bytes}"
        lines.append(f"{card} {threads} {registers} {shared}")
        ours.append(occupancy(KernelLaunch(code, Call((1, 1, 1), (threads, 1, 1), shared, ())), arch).blocks)
    theirs = subprocess.run(
        [tmp_path / "oracle"], input="\n".join(lines), capture_output=True, text=True, check=True
    ).stdout
    assert list(zip(cases, ours, strict=True)) == list(zip(cases, map(int, theirs.split()), strict=True))
