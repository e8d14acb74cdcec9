"""C++ expressions with a defined result for every input, by the type of that result.

A letter in braces stands for an operand: `i` and `l` are unsigned integers of 32 and 64 bits, `f` a float, `d` a
double, `h` a half2, `b` a __nv_bfloat162, `p` a bool, and `k` a literal from 1 to 31.
"""

_ROUNDINGS = ("rn", "rz", "ru", "rd")
_ORDERS = ("<", "<=", ">", ">=", "==", "!=")


def _rounded(*templates):
    return [template.replace("RND", rounding) for template in templates for rounding in _ROUNDINGS]


def _each(text):
    return [line.strip() for line in text.replace(" ; ", "\n").splitlines() if line.strip()]


EXACT = {
    "i": _each("""
        {i} + {i} ; {i} - {i} ; {i} + {i} - {i} ; {i} * {i} ; {i} * {i} + {i} ; {i} * {k}u - {i} ; 0u - {i} ; ~{i}
        {i} & {i} ; {i} | ~{i} ; {i} ^ {i} ; ({i} & {i}) | ({i} ^ {i}) ; {i} << {k} ; {i} >> {k} ; ({i} << {k}) + {i}
        {i} << ({i} & 31) ; {i} >> ({i} & 31) ; int({i}) >> ({i} & 31) ; int({i}) >> {k} ; ({i} >> {k}) + {i}
        {i} / ({i} | 1) ; {i} % ({i} | 1) ; int({i}) / int({i} >> {k} | 2) ; int({i}) % int({i} >> {k} | 2)
        {i} / {k}u ; int({i}) / {k} ; {i} % {k}u ; int({i}) % {k} ; {i} / unsigned(n) ; int({i}) % n
        min({i}, {i}) ; max({i}, {i}) ; min(int({i}), int({i})) ; max(int({i} + {i}), int({i})) ; abs(int({i}) >> 1)
        __umulhi({i}, {i}) ; __mulhi({i}, {i}) ; __umul24({i}, {i}) ; __mul24({i}, {i}) ; __usad({i}, {i}, {i})
        __popc({i}) ; __clz({i}) ; __ffs({i}) ; __brev({i}) ; __popcll({l}) ; __clzll({l}) ; __hadd(int({i}), int({i}))
        __byte_perm({i}, {i}, {i}) ; __byte_perm({i}, {i}, 0x5173) ; __funnelshift_l({i}, {i}, {i})
        __funnelshift_r({i}, {i}, {i}) ; __funnelshift_lc({i}, {i}, {i} & 63) ; __funnelshift_rc({i}, {i}, {i} & 63)
        int((signed char){i}) ; int(short({i})) ; (unsigned char)({i} >> {k}) ; int({i} << {k}) >> {k}
        __dp4a({i}, {i}, {i}) ; __dp4a(int({i}), int({i}), int({i})) ; {i} & ((1u << ({i} & 31)) - 1)
        max(max({i}, {i}), {i}) ; __viaddmin_s32_relu({i} >> 1, -int({i} >> 1), {i}) ; __sad({i}, {i}, {i})
        WORD("szext.wrap.s32", {i}, {i}) ; WORD("szext.clamp.u32", {i}, {i} & 63) ; WORD("bmsk.wrap.b32", {i}, {i})
        WORD("bmsk.clamp.b32", {i} & 63, {i} & 63) ; WORD("bfind.s32", {i}) ; WORD("bfind.shiftamt.u32", {i})
        WORD("bfe.s32", {i}, {i} & 63, {i} & 63) ; WORD("prmt.b32", {i}, {i}, {i}) ; WORD("dp4a.s32.u32", {i}, {i}, {i})
        WORD("cvt.rmi.ftz.s32.f32", bits({f})) ; WORD("set.gtu.ftz.u32.f32", bits({f}), bits({f})) ; lanes_around()
        {p} ? {i} : {i} ; {p} ; {i} + {p} ; {l} ; {l} >> 32 ; bits({f}) ; bits({h}) ; bits({b})
    """)
    + _rounded("__float2int_RND({f})", "__float2uint_RND({f})", "__double2int_RND({d})", "__double2uint_RND({d})")
    + ["__half2int_rz(__low2half({h}))", "__half2short_rn(__high2half({h}))"],
    "l": _each("""
        {l} + {l} ; {l} - {l} ; {l} + {l} + {l} ; {l} - {l} - {l} ; {l} * {l} ; {l} * {l} + {l} ; 0ull - {l}
        u64({i}) * {i} ; i64(int({i})) * int({i}) + {l} ; {l} + {i} ; {l} + i64(int({i})) ; {l} + (u64({i}) << {k})
        {l} + (u64(i64(int({i}))) << {k}) ; ({l} << {k}) + {l} ; {l} - ({l} << {k}) ; {l} & {l} ; {l} ^ ~{l}
        {l} << ({i} & 63) ; {l} >> ({i} & 63) ; i64({l}) >> ({i} & 63) ; {l} >> {k} ; i64({l}) >> ({k} + 20)
        {l} / ({l} >> ({i} & 63) | 1) ; {l} % ({l} | 1) ; i64({l}) / i64({l} >> {k} | 2) ; {l} / {k}u ; i64({l}) % {k}
        min({l}, {l}) ; max(i64({l}), i64({l})) ; __umul64hi({l}, {l}) ; __mul64hi({l}, {l}) ; __brevll({l})
        llabs(i64({l}) >> 1) ; {p} ? {l} : {l} ; u64({i}) << 32 | {i} ; bits({d})
    """)
    + _rounded("__float2ll_RND({f})", "__double2ll_RND({d})", "__double2ull_RND({d})"),
    "f": _each("""
        {f} + {f} ; {f} - {f} ; {f} * {f} ; fmaf({f}, {f}, {f}) ; fmaf(-{f}, {f}, -{f}) ; fabsf({f}) + {f} ; -{f}
        {f} * 0.5f * {f} ; {f} * 4.0f ; {f} + 1.25f ; {f} / {f} ; {f} / {f} ; {f} / 3.0f ; 1.0f / {f} ; 7.0f / {f}
        {f} / scale ; -{f} / fabsf({f}) ; sqrtf({f}) ; fminf({f}, {f}) ; fmaxf({f}, -{f}) ; fabsf({f})
        __saturatef({f}) ; __saturatef({f} * {f}) ; floorf({f}) ; ceilf({f}) ; truncf({f}) ; rintf({f}) ; roundf({f})
        copysignf({f}, __uint_as_float({i})) ; {p} ? {f} : {f} ; {p} ; __uint_as_float({i}) ; short({i})
        (unsigned char){i} ; __low2float({h}) ; __high2float({h}) ; __low2float({b}) ; __high2float({b})
        REAL("add.rn.ftz.f32", {f}, {f}) ; REAL("fma.rn.ftz.f32", {f}, {f}, {f}) ; REAL("div.rn.ftz.f32", {f}, {f})
        REAL("mul.rz.ftz.f32", {f}, {f}) ; REAL("min.ftz.f32", {f}, {f}) ; max_or_nan({f}, {f})
        REAL("set.lt.f32.f32", {f}, {f}) ; REAL("cvt.rpi.ftz.f32.f32", {f}) ; ldexpf({f}, {k} - 16)
    """)
    + _rounded("__fadd_RND({f}, {f})", "__fmul_RND({f}, {f})", "__fmaf_RND({f}, {f}, {f})", "__double2float_RND({d})")
    + _rounded("__int2float_RND({i})", "__uint2float_RND({i})", "__ll2float_RND({l})"),
    "d": _each("""
        {d} + {d} ; {d} - {d} ; {d} * {d} ; fma({d}, {d}, {d}) ; fma(-{d}, {d}, fabs({d})) ; {d} * 0.1 ; {d} + 2.0
        {d} / {d} ; {d} / 3.0 ; 1.0 / {d} ; sqrt({d}) ; fmin({d}, {d}) ; fmax({d}, {d}) ; fabs({d}) ; -{d} ; {f}
        floor({d}) ; ceil({d}) ; trunc({d}) ; rint({d}) ; {i} ; int({i}) ; {p} ? {d} : {d} ; exp({d})
    """)
    + _rounded("__dadd_RND({d}, {d})", "__dmul_RND({d}, {d})", "__fma_RND({d}, {d}, {d})")
    + _rounded("__ll2double_RND({l})", "__ull2double_RND({l})"),
    "h": _each("""
        __hadd2_rn({h}, {h}) ; __hsub2_rn({h}, {h}) ; __hmul2_rn({h}, {h}) ; __hfma2({h}, {h}, {h}) ; __hneg2({h})
        __habs2({h}) ; __hfma2_sat({h}, {h}, {h}) ; __hadd2_sat({h}, {h}) ; __hfma2_relu({h}, {h}, {h})
        __hmin2({h}, {h}) ; __hmax2({h}, {h}) ; __hmax2_nan({h}, {h}) ; __hlt2({h}, {h}) ; __hgeu2({h}, {h})
        __hmin2(__hmin2({h}, {h}), {h}) ; __hmax2_nan(__hmax2_nan({h}, {h}), {h}) ; h2floor({h}) ; h2rint({h})
        __lowhigh2highlow({h}) ; __hmul2_rn(__low2half2({h}), {h}) ; __hadd2_rn({h}, __floats2half2_rn(1.5f, -3.0f))
        __floats2half2_rn({f}, {f}) ; __half2half2(__float2half_rz({f})) ; __half2half2(__float2half_ru({f}))
        __half2half2(__double2half({d})) ; __half2half2(__int2half_rn({i} >> {k})) ; {p} ? {h} : {h}
        __halves2half2(__hadd_rn(__high2half({h}), __low2half({h})), __hmul_rn(__low2half({h}), __low2half({h})))
    """),
    "b": _each("""
        __hadd2_rn({b}, {b}) ; __hmul2_rn({b}, {b}) ; __hfma2({b}, {b}, {b}) ; __hmax2({b}, {b}) ; __hneg2({b})
        __floats2bfloat162_rn({f}, {f}) ; __bfloat162bfloat162(__float2bfloat16_rz({f})) ; __lowhigh2highlow({b})
        __bfloat162bfloat162(__int2bfloat16_rn({i})) ; __hfma2_relu({b}, {b}, {b}) ; __hle2({b}, {b}) ; h2ceil({b})
    """),
    "p": [
        f"{side} {order} {side}" for order in _ORDERS for side in ("{i}", "int({i})", "{l}", "i64({l})", "{f}", "{d}")
    ]
    + _each("""
        {i} & {k} ; ({i} >> {k}) & 1 ; !({f} < {f}) ; !({d} >= {d}) ; isnan({f}) ; isinf({f}) ; isfinite({d})
        {p} && {p} ; {p} || {p} ; {p} != {p} ; ({p} & {p}) | {p} ; ({i} & 63) < unsigned(n) ; tid % {k} == 0
        __hlt(__low2half({h}), __high2half({h})) ; __hbge2({h}, {h}) ; __hgt(__low2bfloat16({b}), __low2bfloat16({b}))
    """),
}

# Of `x`, which lies between 0.5 and 4.5. Nothing is computed from these, since a CPU only comes near them.
APPROXIMATE = _each("""
    expf(x) ; __expf(-x) ; exp2f(x) ; logf(x) ; __logf(x) ; log2f(x) ; __log2f(x) ; sinf(x) ; cosf(x * 1e6f)
    __sinf(x) ; __cosf(x) ; tanhf(x) ; rsqrtf(x) ; __fdividef(scale, x) ; powf(x, 1.5f) ; erff(x) ; atanf(x)
    x * rsqrtf(float(n)) ; x * __expf(scale) ; float(log(double(x))) ; float(sin(double(x))) ; float(rsqrt(double(x)))
    cbrtf(x) ; hypotf(x, scale) ; REAL("sqrt.approx.f32", x)
""")
