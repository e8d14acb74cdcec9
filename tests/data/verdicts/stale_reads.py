"""Stale memory that only one kind of value shows. Each kernel reads one element too many, or unset shared memory."""

import numpy as np
import pytest

from pytest_gpuperf import Kernel, Out

SRC = r"""
struct Item { unsigned key, flags; };
#define EACH for (int i = 0; i <= n; i++)

__global__ void in_range(const float* x, int* y, int n) { int c = 0; EACH c += x[i] >= 0 && x[i] < 100; *y = c; }
__global__ void all_set(const int* x, int* y, int n) { int all = 1; EACH all &= x[i] != 0; *y = all; }
__global__ void all_flagged(const Item* x, int* y, int n) { int all = 1; EACH all &= x[i].flags; *y = all; }
__global__ void least_key(const Item* x, int* y, int n) { unsigned k = ~0u; EACH k = min(k, x[i].key); *y = k; }
__global__ void least_of_bytes(const unsigned char* x, int* y, int n) {
  float least = 0;
  EACH least = fminf(least, reinterpret_cast<const float*>(x)[i]);
  *y = least;
}
template <class T>
__global__ void most(const T* x, int* y, int n) { T m = x[0]; EACH m = max(m, x[i]); *y = m == x[0]; }
template <class T>
__global__ void least(const T* x, int* y, int n) { T m = x[0]; EACH m = min(m, x[i]); *y = m == x[0]; }
__global__ void least_in_shared(const int* x, int* y, int n) {
  __shared__ unsigned least;
  for (int i = 0; i < n; i++) atomicMin(&least, x[i]);
  *y = least;
}
"""
N = 8
ITEMS = np.full(N, np.array((7, 1), [("key", "u4"), ("flags", "u4")]))
INPUTS_AND_RESULTS = {
    "in_range": (np.ones(N, "f4"), N),
    "all_set": (np.ones(N, "i4"), 1),
    "all_flagged": (ITEMS, 1),
    "least_key": (ITEMS, 7),
    "least_of_bytes": (np.full(N, -3, "f4").view("u1"), -3),
    "most<short>": (np.full(N, 2**15 - 2, "i2"), 1),
    "most<int>": (np.full(N, 2**31 - 2, "i4"), 1),
    "most<long>": (np.full(N, 2**63 - 2**33, "i8"), 1),
    "least<short>": (np.full(N, 1 - 2**15, "i2"), 1),
    "least<int>": (np.full(N, 1 - 2**31, "i4"), 1),
    "least<long>": (np.full(N, 2**33 - 2**63, "i8"), 1),
    "least_in_shared": (np.full(N, 7, "i4"), 7),
}


@pytest.mark.parametrize("name", INPUTS_AND_RESULTS)
def test_must_fail(gpuperf, name):
    x, result = INPUTS_AND_RESULTS[name]
    gpuperf(Kernel(SRC, name)(1, 1, (x, Out(1, "i4"), N)), reference=result)
