"""One launch of each kernel in images.cu."""

from pathlib import Path

import numpy as np

from pytest_gpuperf import InOut, Kernel, Out
from training.common import Launches, blocks, interior, pixels, signed, tiles

SOURCE = Path(__file__).with_suffix(".cu")
LAUNCHES = Launches()


@LAUNCHES.register
def box_blur(rng):
    height, width, radius = 1999, 3001, 3
    block = (16, 16)
    args = (pixels(rng, height, width), Out((height, width), np.uint8), height, width, radius)
    return Kernel(SOURCE, "box_blur")(tiles(width, height, block), block, args)


@LAUNCHES.register
def sobel(rng):
    height, width = 4000, 6000
    block = (32, 16)
    edges = Out((height, width), np.uint8, where=interior(height, width))
    args = (pixels(rng, height, width), edges, height, width)
    return Kernel(SOURCE, "sobel")(tiles(width, height, block), block, args)


@LAUNCHES.register
def bilateral(rng):
    height, width = 1080, 1920
    block = (16, 16)
    image = rng.random((height, width), dtype=np.float32)
    args = (image, Out(image.shape, np.float32), height, width, 2.0, 0.2)
    return Kernel(SOURCE, "bilateral")(tiles(width, height, block), block, args)


@LAUNCHES.register
def rgb_to_grey(rng):
    count = 4001 * 6007
    args = (pixels(rng, count, 3), Out(count, np.uint8), count)
    return Kernel(SOURCE, "rgb_to_grey")(blocks(count, 256), 256, args)


@LAUNCHES.register
def resize_bilinear(rng):
    source, target, channels = (1333, 1777), (2250, 3001), 3
    block = (32, 8)
    extents = [{"height": height, "width": width} for height, width in (source, target)]
    args = (signed(rng, *source, channels), Out((*target, channels), np.float32), *extents, channels)
    return Kernel(SOURCE, "resize_bilinear")(tiles(target[1], target[0], block), block, args)


@LAUNCHES.register
def row_running_sum(rng):
    height, width = 5000, 1999
    args = (signed(rng, height, width), Out((height, width), np.float32), height, width)
    return Kernel(SOURCE, "row_running_sum")(blocks(height, 64), 64, args)


@LAUNCHES.register
def grey_histogram(rng):
    count = 1201 * 1603
    image = pixels(rng, count) // 2 + pixels(rng, count) // 2  # Middle greys are the commonest, as in a photograph.
    return Kernel(SOURCE, "grey_histogram")(1024, 256, (image, InOut(np.zeros(256, np.uint32)), count))


@LAUNCHES.register
def median_filter(rng):
    height, width = 1023, 1391
    block = (16, 16)
    image = rng.integers(0, 4096, (height, width), dtype=np.uint16)
    args = (image, Out(image.shape, np.uint16), height, width)
    return Kernel(SOURCE, "median_filter")(tiles(width, height, block), block, args)


@LAUNCHES.register
def warp_by_flow(rng):
    height, width = 721, 1283
    y, x = np.indices((height, width), np.float32)
    flow = 12 * np.stack([np.sin(y / 70), np.cos(x / 90)], axis=-1) + signed(rng, height, width, 2)
    args = (signed(rng, height, width), flow, Out((height, width), np.float32), height, width)
    return Kernel(SOURCE, "warp_by_flow")(blocks(height * width, 256), 256, args)


@LAUNCHES.register
def mandelbrot(rng):
    height, width = 1500, 2001
    block = (16, 16)
    args = (Out((height, width), np.int32), height, width, -2.2, 1.2, 3.2 / width, 500)
    return Kernel(SOURCE, "mandelbrot")(tiles(width, height, block), block, args)


@LAUNCHES.register
def march_volume(rng):
    clouds, cloud_side, height, width = 15, 17, 900, 1100
    block = (8, 8)
    # Mostly empty space, so that some rays stop early and others pass through.
    coarse = pixels(rng, clouds, clouds, clouds) * (rng.random((clouds,) * 3) < 0.2)
    volume = np.kron(coarse, np.ones((cloud_side,) * 3, np.uint8))
    args = (volume, Out((height, width), np.float32), len(volume), height, width, 0.25)
    return Kernel(SOURCE, "march_volume")(tiles(width, height, block), block, args)
