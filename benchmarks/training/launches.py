"""One launch of each training kernel. `LAUNCHES` maps a kernel's name to the function that makes its launch."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

from pytest_gpuperf import InOut, Kernel, Launch, Out

HERE = Path(__file__).parent
LINEAR_ALGEBRA = HERE / "linear_algebra.cu"
STENCILS = HERE / "stencils.cu"
IMAGES = HERE / "images.cu"
GRAPHS = HERE / "graphs.cu"
PARTICLES = HERE / "particles.cu"
NETWORKS = HERE / "networks.cu"
OPTIMIZERS = HERE / "optimizers.cu"

MakeLaunch = Callable[[np.random.Generator], Launch]
LAUNCHES: dict[str, MakeLaunch] = {}


def register(make_launch: MakeLaunch) -> MakeLaunch:
    LAUNCHES[make_launch.__name__] = make_launch
    return make_launch


def blocks(count, per_block):
    return (count + per_block - 1) // per_block


def tiles(x_count, y_count, block):
    """The 2D grid that covers these counts."""
    return blocks(x_count, block[0]), blocks(y_count, block[1])


def signed(rng, *shape):
    """Floats between -1 and 1, which are quicker to draw than normal ones."""
    values = rng.random(shape, dtype=np.float32)
    values *= 2
    values -= 1
    return values


def pixels(rng, *shape):
    return rng.integers(0, 256, shape, dtype=np.uint8)


def interior(height, width):
    mask = np.zeros((height, width), bool)
    mask[1:-1, 1:-1] = True
    return mask


def random_csr(rng, nodes, mean_degree, dtype):
    """The offsets and neighbours of a graph with uneven degrees."""
    degrees = rng.geometric(1 / mean_degree, nodes)
    offsets = np.zeros(nodes + 1, dtype)
    offsets[1:] = np.cumsum(degrees)
    return offsets, rng.integers(0, nodes, offsets[-1], dtype=dtype)


@register
def matvec_rows(rng):
    rows, cols = 7001, 3001
    args = (signed(rng, rows, cols), signed(rng, cols), Out(rows, np.float32), rows, cols)
    return Kernel(LINEAR_ALGEBRA, "matvec_rows")(blocks(rows, 128), 128, args)


@register
def matvec_columns(rng):
    rows, cols = 1999, 5000
    args = (rng.random((rows, cols)), rng.random(rows), Out(cols, np.float64), rows, cols)
    return Kernel(LINEAR_ALGEBRA, "matvec_columns")(blocks(cols, 256), 256, args)


@register
def matmul_transposed(rng):
    m, n, k = 1000, 1203, 777
    block = (16, 16)
    args = (signed(rng, m, k), signed(rng, n, k), Out((m, n), np.float32), m, n, k)
    return Kernel(LINEAR_ALGEBRA, "matmul_transposed")(tiles(n, m, block), block, args)


@register
def gemm(rng):
    m, n, k = 1000, 1100, 600  # The kernel's GEMM_M, GEMM_N and GEMM_K.
    block = (32, 8)
    args = (1.5, 1.2, signed(rng, m, k), signed(rng, k, n), InOut(signed(rng, m, n)))
    return Kernel(LINEAR_ALGEBRA, "gemm")(tiles(n, m, block), block, args)


@register
def syrk_lower(rng):
    n, m = 1200, 500
    block = (32, 8)
    lower = Out((n, n), np.float64, where=np.tri(n, dtype=bool))
    args = (rng.random((n, m)), lower, 1.5, n, m)
    return Kernel(LINEAR_ALGEBRA, "syrk_lower")(tiles(n, n, block), block, args)


@register
def batched_matmul(rng):
    batch, n = 30_000, 12
    a, b = signed(rng, 2, batch, n, n)
    args = (a, b, Out(a.shape, np.float32), n)
    return Kernel(LINEAR_ALGEBRA, "batched_matmul")(batch, (n, n), args)


@register
def transpose(rng):
    rows, cols = 3001, 4100
    block = (16, 16)
    args = (signed(rng, rows, cols), Out((cols, rows), np.float32), rows, cols)
    return Kernel(LINEAR_ALGEBRA, "transpose")(tiles(cols, rows, block), block, args)


@register
def pairwise_distances(rng):
    n, m, dim = 3001, 1999, 50
    block = (16, 16)
    args = (signed(rng, n, dim), signed(rng, m, dim), Out((n, m), np.float32), n, m, dim)
    return Kernel(LINEAR_ALGEBRA, "pairwise_distances")(tiles(n, m, block), block, args)


@register
def jacobi_2d(rng):
    n = 2402
    block = (32, 8)
    u, f = rng.random((2, n, n))
    args = (u, f, Out((n, n), np.float64, where=interior(n, n)), n, 1 / (n - 1) ** 2)
    return Kernel(STENCILS, "jacobi_2d")(tiles(n, n, block), block, args)


@register
def heat_3d(rng):
    nx, ny, nz = 301, 250, 199
    field = signed(rng, nz, ny, nx)
    args = (field, Out(field.shape, np.float32), nx, ny, nz, 0.1)
    return Kernel(STENCILS, "heat_3d")(blocks(field.size, 256), 256, args)


@register
def fir(rng):
    length, taps = 6_000_011, 63
    args = (signed(rng, length), signed(rng, taps), Out(length, np.float32), length, taps)
    return Kernel(STENCILS, "fir")(2048, 256, args)


@register
def wave_periodic(rng):
    nx, ny, nz = 256, 256, 192
    now, older = signed(rng, 2, nz, ny, nx)
    args = (now, InOut(older), {"nx": nx, "ny": ny, "nz": nz, "courant2": 0.25})
    return Kernel(STENCILS, "wave_periodic")((nx // 8, ny // 8, nz // 8), (8, 8, 8), args)


@register
def box_blur(rng):
    height, width, radius = 1999, 3001, 3
    block = (16, 16)
    args = (pixels(rng, height, width), Out((height, width), np.uint8), height, width, radius)
    return Kernel(IMAGES, "box_blur")(tiles(width, height, block), block, args)


@register
def sobel(rng):
    height, width = 4000, 6000
    block = (32, 16)
    edges = Out((height, width), np.uint8, where=interior(height, width))
    args = (pixels(rng, height, width), edges, height, width)
    return Kernel(IMAGES, "sobel")(tiles(width, height, block), block, args)


@register
def bilateral(rng):
    height, width = 1080, 1920
    block = (16, 16)
    image = rng.random((height, width), dtype=np.float32)
    args = (image, Out(image.shape, np.float32), height, width, 2.0, 0.2)
    return Kernel(IMAGES, "bilateral")(tiles(width, height, block), block, args)


@register
def rgb_to_grey(rng):
    count = 4001 * 6007
    args = (pixels(rng, count, 3), Out(count, np.uint8), count)
    return Kernel(IMAGES, "rgb_to_grey")(blocks(count, 256), 256, args)


@register
def resize_bilinear(rng):
    source, target, channels = (1333, 1777), (2250, 3001), 3
    block = (32, 8)
    extents = [{"height": height, "width": width} for height, width in (source, target)]
    args = (signed(rng, *source, channels), Out((*target, channels), np.float32), *extents, channels)
    return Kernel(IMAGES, "resize_bilinear")(tiles(target[1], target[0], block), block, args)


@register
def row_running_sum(rng):
    height, width = 5000, 1999
    args = (signed(rng, height, width), Out((height, width), np.float32), height, width)
    return Kernel(IMAGES, "row_running_sum")(blocks(height, 64), 64, args)


@register
def pagerank(rng):
    nodes = 500_009
    offsets, sources = random_csr(rng, nodes, 14, np.int32)
    out_degree = np.bincount(sources, minlength=nodes).astype(np.int32)
    rank = rng.random(nodes, dtype=np.float32) / nodes
    args = (offsets, sources, out_degree, rank, Out(nodes, np.float32), nodes, 0.85)
    return Kernel(GRAPHS, "pagerank")(blocks(nodes, 256), 256, args)


@register
def aggregate_neighbours(rng):
    nodes, dim = 60_001, 40
    offsets, neighbours = random_csr(rng, nodes, 8, np.int64)
    out = InOut(np.zeros((nodes, dim), np.float32))
    args = (offsets, neighbours, signed(rng, neighbours.size), signed(rng, nodes, dim), out, nodes, dim)
    return Kernel(GRAPHS, "aggregate_neighbours")(blocks(nodes, 128), 128, args)


@register
def relax_distances(rng):
    nodes, slots = 777_777, 12
    sources = rng.integers(0, nodes, (slots, nodes), dtype=np.int32)
    degrees = rng.integers(3, slots + 1, nodes)
    sources[np.arange(slots)[:, None] >= degrees] = -1
    lengths = rng.random((slots, nodes), dtype=np.float32)
    distance = 10 * rng.random(nodes, dtype=np.float32)
    args = (sources, lengths, distance, Out(nodes, np.float32), nodes, slots)
    return Kernel(GRAPHS, "relax_distances")(1024, 256, args)


@register
def nbody(rng):
    n = 10_007
    bodies = rng.random((n, 4), dtype=np.float32)
    args = (bodies, Out((n, 3), np.float32), n, 1e-4)
    return Kernel(PARTICLES, "nbody")(blocks(n, 256), 256, args)


@register
def lennard_jones(rng):
    # A jittered lattice keeps the atoms apart, as in a liquid.
    sites = np.indices((17, 17, 17)).reshape(3, -1).T
    positions = 1.1 * sites + rng.uniform(-0.1, 0.1, sites.shape)
    n = len(positions)
    args = (positions, Out((n, 3), np.float64), n, 2.5)
    return Kernel(PARTICLES, "lennard_jones")(blocks(n, 128), 128, args)


@register
def kmeans_assign(rng):
    n, clusters, dim = 200_003, 25, 34
    args = (signed(rng, n, dim), signed(rng, clusters, dim), Out(n, np.int32), n, clusters, dim)
    return Kernel(PARTICLES, "kmeans_assign")(blocks(n, 256), 256, args)


@register
def advance_particles(rng):
    n = 2_500_000
    particles = rng.random((n, 7), dtype=np.float32)
    particles[:, 3:6] -= 0.5  # Velocities point both ways.
    args = (InOut(particles), n, {"x": 0.0, "y": 0.0, "z": -9.81}, 0.02)
    return Kernel(PARTICLES, "advance_particles")(blocks(n, 256), 256, args)


@register
def conv_nchw(rng):
    batch, channels, filters, side, size = 8, 24, 48, 55, 3
    shape = {"batch": batch, "in_channels": channels, "out_channels": filters}
    shape |= {"height": side, "width": side, "size": size}
    images = signed(rng, batch, channels, side, side)
    weights = signed(rng, filters, channels, size, size)
    args = (images, weights, signed(rng, filters), Out((batch, filters, side, side), np.float32), shape)
    return Kernel(NETWORKS, "conv_nchw")(blocks(batch * filters * side * side, 256), 256, args)


@register
def max_pool(rng):
    planes, side, window, stride = 1536, 111, 3, 2
    out_side = (side - window) // stride + 1
    block = (16, 16)
    out = Out((planes, out_side, out_side), np.float32)
    args = (signed(rng, planes, side, side), out, side, out_side, window, stride)
    return Kernel(NETWORKS, "max_pool")((*tiles(out_side, out_side, block), planes), block, args)


@register
def rms_norm(rng):
    rows, cols = 6001, 2048
    x = signed(rng, rows, cols).astype(bfloat16)
    args = (x, signed(rng, cols).astype(bfloat16), Out(x.shape, bfloat16), rows, cols, 1e-6)
    return Kernel(NETWORKS, "rms_norm")(blocks(rows, 128), 128, args)


@register
def causal_softmax(rng):
    heads, tokens = 20, 777
    scores = 4 * signed(rng, heads, tokens, tokens)
    args = (scores, Out(scores.shape, np.float32), heads, tokens)
    return Kernel(NETWORKS, "causal_softmax")(blocks(heads * tokens, 256), 256, args)


@register
def cross_entropy(rng):
    rows, classes = 2000, 10_001
    targets = rng.integers(0, classes, rows, dtype=np.int32)
    args = (6 * signed(rng, rows, classes), targets, Out(rows, np.float32), rows, classes)
    return Kernel(NETWORKS, "cross_entropy")(blocks(rows, 64), 64, args)


@register
def attention_by_query(rng):
    heads, tokens, dim = 48, 197, 32  # dim is the kernel's HEAD_DIM.
    q, k, v = signed(rng, 3, heads, tokens, dim)
    args = (q, k, v, Out(q.shape, np.float32), tokens, dim**-0.5)
    return Kernel(NETWORKS, "attention_by_query")((blocks(tokens, 64), heads), 64, args)


@register
def rope(rng):
    tokens, heads, dim = 3001, 28, 128
    x = signed(rng, tokens, heads, dim).astype(np.float16)
    args = (InOut(x), heads, dim, 10_000.0)
    return Kernel(NETWORKS, "rope")((tokens, heads), dim // 2, args)


@register
def bias_gradient(rng):
    rows, cols = 4096, 3072
    args = (signed(rng, rows, cols).astype(np.float16), Out(cols, np.float32), rows, cols)
    return Kernel(NETWORKS, "bias_gradient")(blocks(cols, 128), 128, args)


@register
def adam(rng):
    n = 8_000_000
    params, grads, m = signed(rng, 3, n)
    v = rng.random(n, dtype=np.float32)
    settings = {"rate": 1e-2, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "step": 100}
    args = (InOut(params), grads, InOut(m), InOut(v), n, settings)
    return Kernel(OPTIMIZERS, "adam")(blocks(n, 512), 512, args)


@register
def sgd_momentum(rng):
    n = 9_999_991
    params, grads, velocity = signed(rng, 3, n)
    args = (InOut(params), grads, InOut(velocity), n, 0.1, 0.9, 1e-4)
    return Kernel(OPTIMIZERS, "sgd_momentum")(4096, 256, args)


@register
def rowwise_adagrad(rng):
    rows, dim = 100_003, 96
    table, grads = signed(rng, 2, rows, dim)
    accumulators = rng.random(rows, dtype=np.float32)
    args = (InOut(table), grads, InOut(accumulators), rows, dim, 0.05, 1e-8)
    return Kernel(OPTIMIZERS, "rowwise_adagrad")(blocks(rows, 256), 256, args)
