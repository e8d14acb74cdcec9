"""Online softmax and flash attention in Triton."""

import triton
import triton.language as tl


@triton.jit
def online_softmax(x, y, cols, BLOCK: tl.constexpr):
    """A program to a row, of any length."""
    row, span = tl.program_id(0).to(tl.int64) * cols, tl.arange(0, BLOCK)
    top, total = -3.4e38, 0.0  # not minus infinity, so that a row may start with masked values and still give no NaN
    for start in range(0, cols, BLOCK):
        values = tl.load(x + row + start + span, mask=start + span < cols, other=-float("inf")).to(tl.float32)
        best = tl.maximum(top, tl.max(values))
        total = total * tl.exp(top - best) + tl.sum(tl.exp(values - best))
        top = best
    # Backwards, since the end of the row is the likeliest to be in the cache still.
    for block in range(tl.cdiv(cols, BLOCK), 0, -1):
        at = (block - 1) * BLOCK + span
        values = tl.load(x + row + at, mask=at < cols, eviction_policy="evict_first").to(tl.float32)
        tl.store(y + row + at, tl.exp(values - top) * (1 / total), mask=at < cols)


@triton.jit
def _attend(sums, totals, tops, queries, k, v, rows, start, end, KEYS: tl.constexpr, MASKED: tl.constexpr):
    HEAD: tl.constexpr = queries.shape[1]
    scale: tl.constexpr = 1.4426950408889634 / HEAD**0.5  # for powers of two
    tile = tl.arange(0, KEYS)[:, None] * HEAD + tl.arange(0, HEAD)
    for key in range(start, end, KEYS):
        scores = tl.dot(queries, tl.load(k + key * HEAD + tile).T)
        if MASKED:
            scores = tl.where(key + tl.arange(0, KEYS) <= rows[:, None], scores, -float("inf"))
        best = tl.maximum(tops, tl.max(scores, 1) * scale)
        weights, shrink = tl.exp2(scores * scale - best[:, None]), tl.exp2(tops - best)
        totals = totals * shrink + tl.sum(weights, 1)
        sums = tl.dot(weights.to(queries.dtype), tl.load(v + key * HEAD + tile), sums * shrink[:, None])
        tops = best
    return sums, totals, tops


@triton.jit
def flash_attention(
    q, k, v, out, tokens, CAUSAL: tl.constexpr, HEAD: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr
):
    """The arrays are [head][token][HEAD], and the grid is (heads, tokens / QUERIES). KEYS must divide QUERIES."""
    head = tl.program_id(0).to(tl.int64) * tokens * HEAD
    first = (tl.num_programs(1) - 1 - tl.program_id(1)) * QUERIES  # the last queries see the most keys, so go first
    rows = first + tl.arange(0, QUERIES)
    at = head + rows[:, None] * HEAD + tl.arange(0, HEAD)
    queries, k, v = tl.load(q + at), k + head, v + head
    sums, totals = tl.zeros((QUERIES, HEAD), tl.float32), tl.zeros((QUERIES,), tl.float32)
    tops = totals - float("inf")
    sums, totals, tops = _attend(sums, totals, tops, queries, k, v, rows, 0, first if CAUSAL else tokens, KEYS, False)
    if CAUSAL:
        sums, totals, tops = _attend(sums, totals, tops, queries, k, v, rows, first, first + QUERIES, KEYS, True)
    tl.store(out + at, sums / totals[:, None])
