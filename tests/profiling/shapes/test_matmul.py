import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascend_assets.core.resources import text
from ascend_assets.profiling.shapes.decoding import decode
from ascend_assets.profiling.shapes.tensors import Cells

NZ = "FRACTAL_NZ"


def mkn(found):
    return found["m"], found["k"], found["n"]


@pytest.mark.parametrize(
    ("inputs", "output", "sizes", "rule"),
    [
        ("64,32;32,48", "64,48", (64, 32, 48), "plain"),
        ("64,32;48,32", "64,48", (64, 32, 48), "b_transposed"),
        ("32,64;32,48", "64,48", (64, 32, 48), "a_transposed"),
        ("32,64;48,32", "64,48", (64, 32, 48), "both_transposed"),
        ("8,64;8,64", "8,8", (8, 64, 8), "b_transposed"),
        ("8,64;8,64", "64,64", (64, 8, 64), "a_transposed"),
        ("64,64;64,8", "64,8", (64, 64, 8), "transposition_unknown"),
        ("64,32;48,32;48", "64,48", (64, 32, 48), "b_transposed"),
        ("2,32,16;16,8", "64,8", (64, 16, 8), "plain"),
    ],
)
def test_the_output_settles_the_transposition(inputs, output, sizes, rule):
    found = decode("MatMulV3", Cells(inputs, output)).fields()
    m, k, n = sizes
    assert (mkn(found), found["rule"], found["ambiguous"]) == (sizes, rule, False)
    assert found["flops"] == 2 * m * k * n
    assert found["label"] == f"M={m}, K={k}, N={n}"


@given(*[st.integers(1, 3000)] * 3, *[st.booleans()] * 3)
def test_any_product_decodes_to_the_sizes_it_was_made_from(m, k, n, flip_a, flip_b, blocked):
    a, (rows, columns) = (k, m) if flip_a else (m, k), (n, k) if flip_b else (k, n)
    b = f"{-(-columns // 16)},{-(-rows // 16)},16,16" if blocked else f"{rows},{columns}"
    formats = f"ND;{NZ if blocked else 'ND'}"
    cells = Cells(f"{a[0]},{a[1]};{b}", f"{m},{n}", input_formats=formats, output_formats="ND")
    found = decode("MatMulV2", cells).fields()
    assert (mkn(found), found["ambiguous"]) == ((m, k, n), False)


@pytest.mark.parametrize(
    ("inputs", "output"),
    [("64,32;31,48", "64,48"), ("64,32;32,48", "64,47"), ("3,8,4;2,4,8", "3,8,8"), ("4,8;7,2", "")],
)
def test_nothing_is_guessed_where_no_case_fits(inputs, output):
    found = decode("BatchMatMul", Cells(inputs, output)).fields()
    assert found == {"family": "matmul", "error": text("shapes.error.no_fit")}


@pytest.mark.parametrize(
    ("inputs", "sizes", "ambiguous"),
    [
        ("64,256;256,32", (64, 256, 32), False),
        ("128,256;512,256", (128, 256, 512), False),
        ("16384,1024;1024,1024", (16384, 1024, 1024), False),
        ("256,64;256,32", (64, 256, 32), False),
        ("32,4096;32,4096", (32, 4096, 32), True),
        ("64,64;64,8", (64, 64, 8), False),
    ],
)
def test_without_an_output_ambiguity_is_flagged_and_gets_no_flops(inputs, sizes, ambiguous):
    found = decode("MatMul", Cells(inputs)).fields()
    assert (mkn(found), found["ambiguous"]) == (sizes, ambiguous)
    assert (found["flops"] is None) == found["label"].endswith("(?)") == ambiguous


def test_batches_broadcast():
    found = decode("BatchMatMulV2", Cells("6,1,8,4;5,4,2", "6,5,8,2")).fields()
    assert found["label"] == "B=30, M=8, K=4, N=2"
    assert found["flops"] == 2 * 30 * 8 * 4 * 2


def test_the_format_decides_between_blocks_and_a_batch():
    def read(form):
        shape = "4,4,16,16"
        return decode(
            "MatMul", Cells(f"{shape};{shape}", shape, "", "", f"{form};{form}", form)
        ).fields()

    assert read(NZ)["label"] == "M=64, K=64, N=64"
    assert read("FORMAT_ND")["label"] == "B=16, M=16, K=16, N=16"
    assert text("shapes.note.padded") in read(NZ)["note"]


def test_a_logical_shape_labelled_nz_is_left_alone():
    assert mkn(decode("MatMul", Cells("8,32;32,4", "8,4", input_formats=f"ND;{NZ}")).fields()) == (
        8,
        32,
        4,
    )


@pytest.mark.parametrize(
    ("inputs", "sizes"),
    [
        ("16,64;8,4,16,16", (16, 64, 128)),
        ("16,64;4,8,16,16", (16, 64, 128)),
        ("16,100;8,7,16,16", (16, 100, 128)),
        ("9,4,16,16;2,4,16,16", (144, 64, 32)),
    ],
)
def test_blocks_are_recognised_without_formats_and_it_says_so(inputs, sizes):
    found = decode("MatMulV2", Cells(inputs)).fields()
    assert mkn(found) == sizes
    assert text("shapes.note.assumed_nz") in found["note"]


def test_a_quantised_weight_has_wider_blocks():
    cells = Cells("10,96;3,6,16,32;96", "10,96", "INT8;INT8;FLOAT", "DT_BF16", f"ND;{NZ};ND", "ND")
    found = decode("QuantBatchMatmulV3", cells).fields()
    assert (mkn(found), found["cube_dtype"]) == ((10, 96, 96), "INT8")
    assert found["bytes"] == 10 * 96 + 96 * 96 + 96 * 4 + 10 * 96 * 2


def test_int4_weights_are_packed_eight_to_an_int32():
    cells = Cells("10,64;64,16;128", "10,128", "FLOAT16;INT32;FLOAT16", "FLOAT16")
    found = decode("WeightQuantBatchMatmulV2", cells).fields()
    assert (mkn(found), found["cube_dtype"]) == ((10, 64, 128), "FLOAT16")


@pytest.mark.parametrize(
    ("inputs", "output", "rule"),
    [
        ("64,32;8,32,16;;;;;;8", "64,16", "grouped_along_m"),
        ("64,32;8,16,32;;8", "64,16", "grouped_along_m"),
        ("64,32;8,32,16;;8", "", "grouped_along_m"),
        ("32,64;32,16;;8", "8,64,16", "grouped_along_k"),
    ],
)
def test_grouped_work_is_not_multiplied_by_the_experts(inputs, output, rule):
    found = decode("GroupedMatmul", Cells(inputs, output)).fields()
    assert (found["label"], found["rule"]) == ("E=8, M=64, K=32, N=16", rule)
    assert (found["flops"], found["flops_upper_bound"]) == (2 * 64 * 32 * 16, True)


@pytest.mark.parametrize("output", ["8,8;8,8", "16,8"])
def test_grouped_lists_stay_undecoded(output):
    found = decode("GroupedMatmul", Cells("8,8;8,8;8,8;8,8", output)).fields()
    assert found["error"] == text("shapes.error.tensor_lists")


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs"),
    [
        ("AllGatherMatmul", "16,32;32,8", "64,8;64,32"),
        ("MatmulReduceScatter", "64,32;8,32", "16,8"),
        ("MatmulAllReduce", "64,32;32,8;8", "64,8"),
    ],
)
def test_fused_matmuls_count_the_rows_that_this_rank_multiplies(op_type, inputs, outputs):
    found = decode(op_type, Cells(inputs, outputs)).fields()
    assert (mkn(found), found["note"]) == ((64, 32, 8), text("shapes.note.communicates"))


@pytest.mark.parametrize("x1", ["4,10,32", "10,4,32"])
@pytest.mark.parametrize("output", ["10,4,16", "10,1,64"])
def test_transposed_batches_are_found_on_either_axis(x1, output):
    found = decode("TransposeBatchMatMul", Cells(f"{x1};4,32,16", output)).fields()
    assert found["label"] == "B=4, M=10, K=32, N=16"


def test_a_custom_kernel_is_decoded_when_its_shapes_fit_and_it_says_so():
    found = decode("my_matmul_kernel", Cells("8,4;4,2", "8,2")).fields()
    assert (mkn(found), found["note"]) == ((8, 4, 2), text("shapes.note.unknown_type"))
