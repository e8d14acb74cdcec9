"""C++ statements. Besides operands as in `expressions`, `{S}` stands for more statements, and `{C}` for more that
whole blocks reach together. Each leaves its result in `hash`, or in memory, and is free of races.
"""

# Any subset of a warp may run these.
ANYWHERE = [
    "if ({p}) {{ {S} }}",
    "if ({p}) {{ {S} }} else {{ {S} }}",
    "for (unsigned j = {i} & 3; j; j--) {{ {S} hash += j; }}",
    "for (int j = 0; j < n % 7; j++) {{ if ({p}) continue; {S} if ({p}) break; }}",
    "switch ({i} & 7) {{ case 0: {S} break; case 1: hash ^= {i}; case 2: hash *= 3; break; case 3: hash -= {i}; break;"
    " case 4: hash += {i}; break; case 5: hash >>= 1; break; case 6: hash = ~hash; }}",
    "hash = mix(hash, CALLEE({i}, {f}, {l}));",
    "{{ unsigned own[9]; for (int j = 0; j < 9; j++) own[j] = hash * j; own[{i} % 9] = {i}; hash += own[{i} % 9]; }}",
    "{{ short own[12] = {{}}; own[{i} % 12] = {i}; own[{i} % 12] += 5; hash += own[{i} % 12]; }}",
    "hash += constant_table[{i} & 7] + constant_table[{k} & 7];",
    "hash += device_table[{i} & 7];",
    "hash += ((const signed char*)ints)[{i} % WORDS] + ((const unsigned short*)ints)[{i} % WORDS];",
    "hash += ((const unsigned char*)ints)[{l} % WORDS] * ((const short*)ints)[{i} % WORDS];",
    "{{ uint4 v = __ldg((const uint4*)ints + {i} % (WORDS / 4)); hash = mix(hash, v.x ^ v.y) + v.z * v.w; }}",
    "for (int j = 0; j < n; j++) hash = mix(hash, ints[(tid & 7) * 32 + j]);",
    "{{ float sum = 0; for (const float* p = floats + tid; p < floats + tid + n; p += 3) sum = fmaf(*p, scale, sum);"
    " hash = mix(hash, bits(sum)); }}",
    "own_words[{i} & 3] = {i}; hash += own_words[{i} & 3];",
    "((unsigned char*)own_words)[{i} & 15] = {i}; ((short*)own_words)[{i} & 7] = {i};",
    "*(uint4*)own_words = make_uint4({i}, {i}, hash, {k});",
    "hash += ((volatile unsigned*)own_words)[1]; __threadfence(); ((u64*)own_words)[1] = {l};",
    "{{ unsigned own[2] = {{{i}, hash}}; tile[local] = hash;"
    " hash += PEEK({p} ? own + 1 : {p} ? tile + local : ints); }}",
    "atomicAdd(counters + ({i} & 3), {i});",
    "atomicAdd(counters + 4, 1);",
    "atomicAdd(counters + 5, {i});",
    "atomicMax(counters + 6, {i}); atomicMin((int*)counters + 7, int({i}));",
    "atomicOr(counters + 8, 1u << ({i} & 31)); atomicXor(counters + 9, {i});",
    "atomicAdd((u64*)counters + 5, {l});",
    "atomicAdd((float*)counters + 12, float({i} & 7)); atomicAdd((double*)counters + 7, double({i} & 255));",
    "hash += atomicExch(own_words, {i}) + atomicCAS(own_words + 1, {p} ? own_words[1] : 5, {i});",
    "hash += atomicAdd(own_words + 2, {i}) + atomicInc(own_words + 3, {k}) + atomicAnd(own_words, {i});",
    "{{ unsigned seen = counters[13], wanted; do {{ wanted = seen;"
    " seen = atomicCAS(counters + 13, wanted, wanted + 3); }}"
    " while (seen != wanted); }}",
]

_EXCHANGE = "__syncthreads(); tile[local] = {i}; __syncthreads(); "
_MATRICES = "__syncthreads(); for (int j = 0; j < 4; j++) tile[local * 4 + j] = {i} + j; __syncthreads(); "
_ROW = '"r"(shared_address(tile + (local * 5 + {k}) % threads * 4))'


def _matrix_load(count, transposed):
    registers = ", ".join(f"%{j}" for j in range(count))
    results = ", ".join(f'"=r"(m[{j}])' for j in range(count))
    return (
        f'{_MATRICES}{{{{ unsigned m[{count}]; asm volatile("ldmatrix.sync.aligned.m8n8.x{count}{".trans" * transposed}'
        f'.shared.b16 {{{{{registers}}}}}, [%{count}];" : {results} : {_ROW} : "memory");'
        " for (unsigned word : m) hash = mix(hash, word); }} __syncthreads();"
    )


def _matrix_product(function, small, registers, *, wide=True):
    """`function` is one of ampere.cuh, which takes that many registers of the factors."""
    start = ", ".join(["float({i} & 15)"] * 4 if wide else ["small_halves({i})"] * 2)
    factors = ", ".join([f"{small}({{i}})"] * registers)
    return (
        f"{{{{ {'float' if wide else 'unsigned'} c[] = {{{{{start}}}}}; {function}(c, {{{{{factors}}}}});"
        " for (auto sum : c) hash = mix(hash, bits(sum)); }}"
    )


# All threads of a block must run these.
TOGETHER = [
    "for (int j = 0; j < n % 3 + 1; j++) {{ {C} }}",
    "if (blockIdx.x != {k} % 3) {{ {C} }}",
    _EXCHANGE + "hash += tile[{i} % threads]; __syncthreads();",
    _EXCHANGE + "hash += ((short*)tile)[{i} % threads] + ((unsigned char*)tile)[{i} % threads]; __syncthreads();",
    "__syncthreads(); ((u64*)dynamic)[local] = {l}; __syncthreads(); hash += dynamic[{i} % threads];",
    "__syncthreads(); tile[local] = {i}; __syncwarp(); hash += tile[local ^ {k}]; __syncthreads();",
    _EXCHANGE + "atomicAdd(tile + ({i} & 7), {i}); atomicAdd(tile + 8 + ({i} & 3), 1); atomicMax(tile + 12, {i});"
    " __syncthreads(); hash += tile[local & 15]; __syncthreads();",
    "__syncthreads(); tile[local] = 0; __syncthreads(); atomicAdd((float*)tile + ({i} & 3), float({i} & 7));"
    " atomicAdd((u64*)tile + 2, {l}); __syncthreads(); hash += tile[local & 7]; __syncthreads();",
    "hash += __syncthreads_count({p}) + 2 * __syncthreads_or({p}) + 4 * __syncthreads_and({p});",
    "hash += __shfl_sync(ALL, {i}, {i});",
    "hash += __shfl_xor_sync(ALL, {i}, {k}) + __shfl_sync(ALL, {i}, {k}, 8);",
    "hash += __shfl_up_sync(ALL, {i}, {k} % 8, 16) ^ __shfl_down_sync(ALL, {i}, {k});",
    "hash = mix(hash, bits(__shfl_down_sync(ALL, {d}, {k} % 4, 4)));",
    "hash += __ballot_sync(ALL, {p}) + 2 * __any_sync(ALL, {p}) + 4 * __all_sync(ALL, {p}) + __uni_sync(ALL, {p});",
    "{{ bool in = {p}; unsigned mask = __ballot_sync(ALL, in);"
    " if (in) hash += __shfl_sync(mask, {i}, __ffs(mask) - 1) + __ballot_sync(mask, {p}); }}",
    "if (local % 32 < 16) hash += __shfl_xor_sync(0xffff, {i}, {k} % 16) + __any_sync(0xffff, {p});",
    "hash += __ballot_sync(0xffu << (local & 24), {p}) + __shfl_xor_sync(0xffu << (local & 24), {i}, 3);",
    "hash += __match_any_sync(ALL, {i} & 3) + __match_any_sync(ALL, {l} & 0x100000001);",
    "hash += __reduce_and_sync(ALL, {i} | ~{k}) + __reduce_or_sync(ALL, {i} & {k}) + __reduce_max_sync(ALL, {i});",
    "hash += __reduce_add_sync(ALL, {i}) + __reduce_min_sync(ALL, int({i})) + __reduce_xor_sync(ALL, {i});",
    "__syncthreads(); copy_16_bytes(tile + local * 4, ints + {i} % (WORDS / 4) * 4);"
    " __syncthreads(); hash += tile[{i} % (4 * threads)]; __syncthreads();",
    "__syncthreads(); copy_word_or_zero(tile + local, ints + {i} % WORDS, {p});"
    " __syncthreads(); hash += tile[{i} % threads]; __syncthreads();",
    *(_matrix_load(count, transposed) for count, transposed in ((1, False), (2, True), (4, False), (4, True))),
    _matrix_product("f16_by_16", "small_halves", 6),
    _matrix_product("bf16_by_16", "small_bfloats", 6),
    _matrix_product("f16_by_16", "small_halves", 6, wide=False),
    _matrix_product("f16_by_8", "small_halves", 3),
    _matrix_product("tf32_by_8", "small_float", 6),
    _matrix_product("tf32_by_4", "small_float", 3),
]
