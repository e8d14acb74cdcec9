from math import ceil

import numpy as np
from scipy import sparse, spatial

from pytest_gpuperf import InOut, Kernel, Out

UNREACHED = np.iinfo(np.int32).max


def test_relax_edges(gpuperf):
    """Midway through a search: two thirds of the vertices have been reached."""
    vertices, edge_count = 875_713, 5_105_039
    sources = np.sort(gpuperf.rng.integers(0, vertices, edge_count))
    targets = gpuperf.rng.integers(0, vertices, edge_count)
    weights = gpuperf.rng.integers(1, 100, edge_count)
    edges = np.stack([sources, targets, weights], axis=1).astype(np.int32)
    distance = gpuperf.rng.integers(0, 300, vertices, dtype=np.int32)
    distance[gpuperf.rng.random(vertices) < 1 / 3] = UNREACHED
    relaxed = InOut(distance.copy())
    changed = InOut(np.zeros(1, np.int32))
    relax = Kernel("graphs/relax_edges.cu", "relax_edges")

    def reference():
        best = distance.astype(np.int64)
        np.minimum.at(best, targets, distance[sources] + weights)
        return {relaxed: best.astype(np.int32), changed: np.ones(1, np.int32)}

    gpuperf(
        relax(ceil(edge_count / 256), 256, (edges, edge_count, distance, relaxed, changed)),
        reference=reference,
        bytes_moved=edges.nbytes + 3 * distance.nbytes,
    )


def test_count_triangles(gpuperf):
    """A random geometric graph."""
    vertices, mean_degree = 150_001, 13
    points = gpuperf.rng.random((vertices, 2))
    reach = np.sqrt(mean_degree / (np.pi * vertices))
    pairs = spatial.KDTree(points).query_pairs(reach, output_type="ndarray")
    upper = sparse.csr_array((np.ones(len(pairs), np.int32), pairs.T), shape=(vertices, vertices))
    graph = (upper + upper.T).sorted_indices()
    offsets = graph.indptr.astype(np.uint32)
    neighbours = graph.indices.astype(np.uint32)
    count = Kernel("graphs/count_triangles.cu", "count_triangles")
    gpuperf(
        count(ceil(vertices / 128), 128, (offsets, neighbours, Out(vertices, np.uint32), vertices)),
        reference=lambda: ((graph @ graph * graph).sum(axis=1) // 2).astype(np.uint32),
        bytes_moved=2 * offsets.nbytes + neighbours.nbytes,
    )


def test_neighbour_mean(gpuperf):
    """Degrees have a long tail, and some nodes have no neighbours."""
    nodes, dim = 89_251, 100
    degrees = gpuperf.rng.lognormal(1.8, 1.0, nodes).astype(np.int64)
    row_ptr = np.concatenate([[0], degrees.cumsum()])
    col = gpuperf.rng.integers(0, nodes, row_ptr[-1])
    features = gpuperf.rng.standard_normal((nodes, dim), dtype=np.float32)
    mean = Kernel("graphs/neighbour_mean.cu", "neighbour_mean<float>")

    def reference():
        graph = sparse.csr_array((np.ones(col.size), col, row_ptr), shape=(nodes, nodes))
        return graph @ features / np.maximum(degrees, 1)[:, None]

    gpuperf(
        mean(nodes, 128, (row_ptr, col, features, Out(features.shape, np.float32), dim)),
        reference=reference,
        flops=col.size * dim,
    )
