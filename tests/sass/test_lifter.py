import re
from dataclasses import replace
from pathlib import Path

import pytest
from support import DATA, OTHER_ARCHS
from support.building import vendor_code
from xdsl.parser import Parser

from pytest_gpuperf import Kernel
from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.model.facts import Constant, LaunchFacts
from pytest_gpuperf.sass.dialect import context
from pytest_gpuperf.sass.image import read_image
from pytest_gpuperf.sass.lifter import lift, lift_image
from pytest_gpuperf.sass.passes.pipeline import PASSES, run_passes
from pytest_gpuperf.sass.routes import lifted_ptx

KERNELS = Path(__file__).parents[2] / "kernels"
TEMPLATES = {"tuned/softmax.cu": "softmax<__nv_bfloat16, 1024>", "tuned/layer_norm.cu": "layer_norm<half, 768>"}
NAME = re.compile(r"^__global__ void(?: __launch_bounds__\(.*?\))?\s+(\w+)\(|^extern \"C\" __global__ void (\w+)", re.M)


def kernels_in(path):
    template = TEMPLATES.get(f"{path.parent.name}/{path.name}")
    names = [template] if template else ["".join(groups) for groups in NAME.findall(path.read_text())]
    return [Kernel(path, name.replace("affine", "affine<float, 4>")) for name in names if name != "stalls"]


def compiled(compiler, tmp_path, body, *, before="", parameters="float* x, int n", arch="sm_90", options=()):
    (tmp_path / "k.cu").write_text(f'{before}\nextern "C" __global__ void k({parameters}) {{ {body} }}')
    return vendor_code(compiler, Kernel(tmp_path / "k.cu", "k", options=options), arch).cubin


def instructions_after_lifting(compiler, tmp_path, body, launch):
    (tmp_path / "k.ptx").write_text(lifted_ptx(compiled(compiler, tmp_path, body), {"k": launch}, compiler.cache_dir))
    rebuilt = vendor_code(compiler, Kernel(tmp_path / "k.ptx", "k")).cubin
    return read_image(rebuilt, "k", compiler.cache_dir).instructions


@pytest.mark.parametrize("arch", ["sm_90", *(pytest.param(arch, marks=pytest.mark.nightly) for arch in OTHER_ARCHS)])
@pytest.mark.parametrize(
    "path",
    [*sorted([*KERNELS.glob("textbook/*.cu"), *KERNELS.glob("tuned/*.cu")]), DATA / "faults.cu", DATA / "traps.cu"],
    ids=lambda p: p.stem,
)
def test_every_kernel_lifts_to_mlir_that_parses_again_after_each_pass(compiler, path, arch):
    kernels = kernels_in(path)
    assert kernels
    if (path.stem, arch) == ("matmul_tensor_core", "sm_75"):
        pytest.skip("it uses cp.async, which Turing lacks")
    for code in compiler.assemble(compiler.read(kernels[0].source, [k.name for k in kernels], arch)).values():
        module = lift(code.cubin, [code.entry], compiler.cache_dir)
        for passes in ((), PASSES[:2], PASSES[2:]):
            run_passes(module, {}, passes)
            parsed = Parser(context(), str(module)).parse_module()
            parsed.verify()
            assert str(parsed) == str(module)


RECURSIVE = "__device__ __noinline__ int f(float* x, int n) { return n < 2 ? n : f(x, n - 1) * x[n] + f(x, n - 2); }"
REDUCTION = (
    'asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], 16;" ::"l"(x), "r"(n));'
)
TIME = 'long t; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t)); __nanosleep(n); x[0] = t;'


@pytest.mark.parametrize(
    ("body", "more", "message"),
    [
        ("x[0] = clock64();", {}, r"`CS2R R\d+, SR_CLOCKLO` at 0x00\w0: it reads a clock"),
        ("x[0] = tex1Dfetch<float>(n, n);", {}, r"`TLD\S* .*` at 0x00\w0: the instruction TLD is not understood"),
        ("x[0] = __vadd2(n, int(x[1]));", {}, r"`VIADD.16x2 .*` at 0x00\w0: the modifier .16x2 is not understood"),
        ("x[0] = *(float*)malloc(n);", {}, r"`CALL.ABS.NOINC R\d+` at 0x0\w\w0: a call of malloc is not understood"),
        ("x[0] = f(x, n);", {"before": RECURSIVE}, r"at 0x0\w\w0: recursion is not understood"),
        ('asm("mov.u32 %0, %%smid;" : "=r"(n)); x[0] = n;', {}, r"at 0x00\w0: SR_VIRTUALSMID is not understood"),
        (REDUCTION, {}, r"at 0x00\w0: the instruction UBLKRED is not understood"),
        (TIME, {}, r"`CS2R R\d+, SR_GLOBALTIMERLO` at 0x00\w0: it reads a clock"),
        (
            "x[0] = *p;",
            {"before": "__device__ float a, *p = &a;"},
            r"at 0x00\w0: what this constant holds is not known",
        ),
        ("x[0] = n;", {"arch": "sm_110"}, "it is for sm_110"),
    ],
    ids=["clock", "texture", "modifier", "malloc", "recursion", "register", "bulk", "time", "pointer", "architecture"],
)
def test_what_is_not_understood_is_refused_by_name_and_address(compiler, tmp_path, body, more, message):
    with pytest.raises(LiftError, match=f"^k cannot be lifted: .*{message}"):
        lift(compiled(compiler, tmp_path, body, **more), ["k"], compiler.cache_dir)


@pytest.mark.parametrize("path", ["textbook/softmax.cu", "tuned/scan.cu", "tuned/matmul_tensor_core.cu"])
def test_no_instruction_accepts_a_modifier_that_it_does_not_know(compiler, path):
    code = vendor_code(compiler, kernels_in(KERNELS / path)[0])
    image = read_image(code.cubin, code.entry, compiler.cache_dir)
    first_exit = next(at for at, i in enumerate(image.instructions) if i.opcode == "EXIT" and not i.guard)
    main = image.instructions[: first_exit + 1]
    firsts = {i.opcode: i for i in reversed(main) if i.opcode != "CALL" and not i.text.startswith("@!PT")}
    assert len(firsts) > 15
    for chosen in firsts.values():
        changed = [
            replace(i, modifiers=(*i.modifiers, "NEW")) if i.opcode == chosen.opcode else i for i in image.instructions
        ]
        with pytest.raises(LiftError, match=rf"{chosen.opcode}.*\.NEW is not understood"):
            lift_image(replace(image, instructions=changed), {})


def test_a_return_address_that_an_assert_leaves_behind_refuses_nothing(compiler):
    code = vendor_code(compiler, Kernel(DATA / "assert_bf16.cu", "scale<8>"))
    assert "__assertfail" in str(lift(code.cubin, [code.entry], compiler.cache_dir))


def test_the_default_cache_policy_refuses_nothing_where_it_lingers_in_a_register(compiler, tmp_path):
    image = read_image(compiled(compiler, tmp_path, "x[0] = n;"), "k", compiler.cache_dir)

    def from_the_policy(operand):
        return replace(operand, number=0x20C) if operand.number == image.parameters[1].start else operand

    changed = [replace(each, operands=tuple(map(from_the_policy, each.operands))) for each in image.instructions]
    assert f"arith.constant {0x10000000} " in str(lift_image(replace(image, instructions=changed), {}))


def test_a_division_becomes_one_operation_and_its_slow_path_goes(compiler, tmp_path):
    text = str(lift(compiled(compiler, tmp_path, "x[0] = x[1] / x[2] / -x[3];"), ["k"], compiler.cache_dir))
    assert (text.count('operation = "div"'), text.count("cf."), text.count('"fma"')) == (2, 0, 0)


def test_products_and_sums_that_were_apart_are_not_fused(compiler, tmp_path):
    cubin = compiled(compiler, tmp_path, "x[0] = x[1] * x[2] + x[3];", options=["-fmad=false"])
    ptx = lifted_ptx(cubin, {"k": LaunchFacts()}, compiler.cache_dir)
    assert re.findall(r"\b(?:mul|add|fma)\S*\.f32", ptx) == ["mul.rn.f32", "add.rn.f32"]


def test_a_syncwarp_survives_though_ptxas_made_it_a_nop(compiler, tmp_path):
    body = "__shared__ float s[32]; s[threadIdx.x] = n; __syncwarp(); x[threadIdx.x] = s[threadIdx.x ^ 1];"
    text = str(lift(compiled(compiler, tmp_path, body), ["k"], compiler.cache_dir))
    assert re.findall(r"sass\.(store|sync_warp|load)", text) == ["store", "sync_warp", "load", "store"]


FOLDED_OPERANDS = {
    "scalar": "x[0] = rsqrtf(n);",
    "masked load": "x[0] = rsqrtf((__ldg((int*)x + 1) << 30) + n & n);",
    "load not chosen": "x[0] = rsqrtf(threadIdx.x % 32 < n ? n : __ldg(x + 1));",
    "stored and loaded": "x[0] = rsqrtf((x[9] = n, x[n - 759]));",
    "equated float": "float v = __ldg(x + 1); if (v == __int_as_float(n << 20)) x[0] = rsqrtf(v);",
    "equated integer": "int v = __ldg((int*)x + 1); if (v - n == 1) x[0] = rsqrtf(v);",
}


@pytest.mark.parametrize("body", FOLDED_OPERANDS.values(), ids=FOLDED_OPERANDS)
def test_a_special_function_of_a_folded_scalar_is_still_left_to_the_hardware(compiler, tmp_path, body):
    launch = LaunchFacts(constants=(Constant(1, (768).to_bytes(4, "little")),))
    instructions = instructions_after_lifting(compiler, tmp_path, body, launch)
    assert "MUFU" in {instruction.opcode for instruction in instructions}


def test_a_special_function_of_an_input_costs_nothing_extra(compiler, tmp_path):
    cubin = compiled(compiler, tmp_path, "x[0] = rsqrtf(__ldg(x + 1) * n + 1);")
    ptx = lifted_ptx(cubin, {"k": LaunchFacts()}, compiler.cache_dir)
    assert ("rsqrt.approx" in ptx, "xor" in ptx) == (True, False)


def test_a_negated_comparison_keeps_the_sign_of_its_zero(compiler, tmp_path):
    body = 'float s; asm("set.lt.f32.f32 %0, %1, %2;" : "=f"(s) : "f"(x[1]), "f"(x[2])); x[0] = fmaxf(x[3], -s);'
    instructions = instructions_after_lifting(compiler, tmp_path, body, LaunchFacts())
    choices = [instruction.text for instruction in instructions if instruction.opcode.endswith("SEL")]
    assert len(choices) == 1
    assert "0x80000000" in choices[0]
