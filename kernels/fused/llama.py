"""The model of llama.cuh on the host: seeded weights, the megakernel's instruction list, and a NumPy reference."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from ml_dtypes import bfloat16
from scipy import special

WIDTH, MLP, HEAD, HEADS, GROUPS, CONTEXT, SPLITS = 2048, 8192, 64, 32, 8, 1024, 4
GROUP_HEADS = HEADS // GROUPS
GROUP_ROWS = (GROUP_HEADS + 2) * HEAD
THREADS, LOADING_THREADS = 256, 64  # of a block. Only the megakernel has the latter
SHARED_BYTES = 230_912  # sizeof(Shared)
ACTIVATION_FLOATS = WIDTH + MLP + HEADS * SPLITS * (HEAD + 4)
OPERATIONS = QKV, ATTEND, PROJECT, GATE_UP, DOWN = range(5)
MATRICES = {QKV: (GROUPS * GROUP_ROWS, WIDTH), PROJECT: (WIDTH, WIDTH), GATE_UP: (2 * MLP, WIDTH), DOWN: (WIDTH, MLP)}
INSTRUCTION = np.dtype(
    [
        ("operation", "u1"),
        ("layer", "u1"),
        *((name, "u2") for name in ["first", "count", "awaited", "target", "signalled"]),
    ]
)
# Counters stand a cache line apart, so that the blocks that poll one do not delay additions to the next.
COUNTER_STRIDE = 32


@dataclass(frozen=True)
class Model:
    weights: np.ndarray
    norms: np.ndarray
    rotation: np.ndarray
    cache: np.ndarray
    x: np.ndarray

    @classmethod
    def seeded(cls, rng, layers):
        """Weights are random bits between 1/128 and 1/32 in size: a billion normal deviates would take far longer."""
        bits = rng.bit_generator.random_raw((layers, sum(rows * cols for rows, cols in MATRICES.values()) // 4))
        bits &= np.uint64(0x80FF_80FF_80FF_80FF)
        bits |= np.uint64(0x3C00_3C00_3C00_3C00)
        angles = np.outer(np.arange(CONTEXT), 500_000.0 ** -np.arange(0, 1, 2 / HEAD))
        return cls(
            bits.view(bfloat16),
            rng.uniform(0.5, 1.5, (layers, 2, WIDTH)).astype(bfloat16),
            np.stack([np.cos(angles), np.sin(angles)], axis=-1).astype(np.float32),
            rng.standard_normal((layers, GROUPS, 2, CONTEXT, HEAD), dtype=np.float32).astype(bfloat16),
            rng.standard_normal(WIDTH, dtype=np.float32),
        )

    def step(self, position):
        """The residual stream and the cache after it."""
        x, cache = self.x.astype("f8"), self.cache.copy()
        turns = self.rotation[position] @ [1, 1j]
        ends = np.cumsum([rows * cols for rows, cols in MATRICES.values()])
        for weights, norms, entries in zip(self.weights, self.norms.astype("f8"), cache, strict=True):
            qkv, project, gate_up, down = np.split(weights, ends[:-1])
            heads = _product(qkv, _normed(x) * norms[0]).reshape(GROUPS, GROUP_HEADS + 2, HEAD)
            heads[:, :-1].view(complex)[:] *= turns
            entries[:, :, position] = heads[:, -2:]
            keys, values = entries[:, :, : position + 1].astype("f8").swapaxes(0, 1)
            attended = special.softmax(heads[:, :-2] @ keys.mT / np.sqrt(HEAD), axis=-1) @ values
            x += _product(project, attended.ravel())
            gate, up = _product(gate_up, _normed(x) * norms[1]).reshape(MLP, 2).T
            x += _product(down, gate * special.expit(gate) * up)
        return x, cache


def _normed(x):
    return x / np.sqrt(np.mean(x * x) + 1e-5)


def _product(matrix, vector):
    rows = matrix.reshape(-1, 64, vector.size)  # few enough to stay in the processor's cache as float64
    return np.concatenate([part.astype("f4").astype("f8") @ vector for part in rows])


def schedule(layers, blocks):
    """The instructions, block by block; where each block's start; and how many counters they use."""
    lists, counters = [[] for _ in range(blocks)], []

    def spread(operation, layer, spans, after, on=0):
        """Returns the counter that they add to, and its last value."""
        counter = len(counters) * COUNTER_STRIDE
        counters.append(counter)
        for block, (first, end) in enumerate(spans, start=on):
            lists[block % blocks].append((operation, layer, first, end - first, *after(first), counter))
        return counter, len(spans)

    def rows(start, count, parts):
        return list(pairwise(start + count // 2 * part // parts * 2 for part in range(parts + 1)))

    done, share = (0, 0), blocks // GROUPS
    for layer in range(layers):
        # A head waits for its own group's projections alone.
        groups = [
            spread(QKV, layer, rows(g * GROUP_ROWS, GROUP_ROWS, share), lambda _, done=done: done, on=g * share)
            for g in range(GROUPS)
        ]
        parts = list(pairwise(range(HEADS * SPLITS + 1)))
        done = spread(ATTEND, layer, parts, lambda part, groups=groups: groups[part // SPLITS // GROUP_HEADS])
        for operation in (PROJECT, GATE_UP, DOWN):
            done = spread(operation, layer, rows(0, MATRICES[operation][0], blocks), lambda _, done=done: done)
    starts = np.cumsum([0, *map(len, lists)], dtype=np.int32)
    return np.array([each for own in lists for each in own], INSTRUCTION), starts, len(counters) * COUNTER_STRIDE
