import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascend_assets.core.resources import text
from ascend_assets.profiling.shapes.decoding import decode, decoders, family_of, selects
from ascend_assets.profiling.shapes.tables import SHAPES
from ascend_assets.profiling.shapes.tensors import LARGEST, Cells, least_bytes

TYPES = [name for decoder in decoders() for name in decoder.types]


@pytest.mark.parametrize("cell", ['"4,8;8,2"', '"""4,8;8,2"""', "[4, 8]; [8, 2]", "4，8；8，2"])
def test_cells_are_read_however_they_were_quoted_or_typed(cell):
    assert decode("MatMul", Cells(cell)).fields()["label"] == "M=4, K=8, N=2"


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        ("", "not_recorded"),
        ("N/A", "not_recorded"),
        ("-1,8;8,2", "dynamic"),
        ("-2;8,2", "dynamic"),
        ("4,8", "too_few"),
        (";4,8;8,2", "too_few"),
        ("8;8,2", "not_matrices"),
        ("4 8;8,2", "malformed"),
        ("4,,8;8,2", "malformed"),
        ("4.1E+07;8,2", "malformed"),
        ("1_0,8;8,2", "malformed"),
        (f"{2**40},{2**20};{2**20},{2**30}", "too_large"),
        (f"0,{2**70};8,2", "too_large"),
        pytest.param("9," * 200_000 + "9;9,9", "too_large", id="many axes"),
        pytest.param("9" * 100_000 + ",8;8,2", "malformed", id="many digits"),
    ],
)
@pytest.mark.parametrize("lang", ["en", "zh"])
def test_a_bad_cell_gets_its_reason_and_no_sizes(cell, reason, lang):
    error = text(f"shapes.error.{reason}", lang)
    assert decode("MatMul", Cells(cell)).fields(lang) == {"family": "matmul", "error": error}


@given(st.sampled_from(TYPES), st.lists(st.text("0123,;-[ x"), min_size=6, max_size=6))
def test_no_text_raises(op_type, cells):
    found = decode(op_type, Cells(*cells)).fields()
    assert ("error" in found) != ("label" in found)


@pytest.mark.parametrize("op_type", TYPES)
def test_no_shapes_raise_or_give_a_size_that_the_table_cannot_hold(op_type):
    rng = random.Random(op_type)
    columns = {*SHAPES.names, "cube_dtype", "padded"}
    decoded = 0
    for _ in range(1500):
        sizes = rng.choice([(0, 1, 2), (1, 2), (1, 8, 16), (16, 32), (8,), (1, 2**31)])
        ranks = rng.choice([range(6), (2,), (3,), (4,), (1, 2), (2, 3), (3, 4), (4, 5), (5,)])
        inputs, outputs = (
            ";".join(
                ",".join(map(str, rng.choices(sizes, k=rng.choice(ranks)))) for _ in range(count)
            )
            for count in (rng.choice([1, 2, 3, 6, 26]), rng.randrange(3))
        )
        dtypes = ";".join(rng.choices(["FLOAT", "FLOAT", "INT32", "INT64", "7"], k=26))
        formats = ";".join(rng.choices(["", "ND", "FRACTAL_NZ", "FRACTAL_Z", "NHWC"], k=3))
        found = decode(op_type, Cells(inputs, outputs, dtypes, dtypes, formats, formats)).fields()
        assert set(found) <= columns
        assert all(0 <= value <= LARGEST for value in found.values() if isinstance(value, int))
        decoded += "label" in found
    assert decoded


def test_no_two_decoders_claim_one_name():
    keywords = [decoder.keyword for decoder in decoders() if decoder.keyword]
    assert all(len(names) == len(set(names)) for names in (TYPES, keywords))


@pytest.mark.parametrize("op_type", ["Mul", "LpNormV2", "DeformableConv2D", "gemma_rope", ""])
def test_a_similar_name_is_not_a_family(op_type):
    assert family_of(op_type) is None


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "family"),
    [
        ("my_matmul_kernel", "8;8,4;4,2", "8,2", "matmul"),
        ("ClippedSwiglu", "10,64", "10,64", "swiglu"),
        ("PagedAttentionMask", "4,8", "4,8", "attention"),
    ],
)
@pytest.mark.parametrize("lang", ["en", "zh"])
def test_a_type_without_a_rule_is_not_blamed_for_its_shapes(op_type, inputs, outputs, family, lang):
    error = text("shapes.error.unknown_inputs", lang)
    assert decode(op_type, Cells(inputs, outputs)).fields(lang) == {
        "family": family,
        "error": error,
    }


@pytest.mark.parametrize(("cell", "reason"), [("N/A", "not_recorded"), ("-1,8;8,2", "dynamic")])
def test_a_type_without_a_rule_still_gets_the_reason_of_a_bad_cell(cell, reason):
    assert decode("GroupedMatmulAdd", Cells(cell)).fields()["error"] == text(
        f"shapes.error.{reason}"
    )


def test_op_takes_aliases_families_and_parts_of_names():
    fia, fa, grad = "FusedInferAttentionScore", "FlashAttentionScore", "FlashAttentionScoreGrad"
    matmuls = ["MatMulV3", "GroupedMatmul", "GemmV2"]
    types = [fia, fa, grad, *matmuls, "AddRmsNorm", "LayerNormV4", "FastGelu", "Conv2D"]
    for op, expected in {
        "FIA": [fia],
        "fa": [fa, grad],
        "attention": [fia, fa, grad],
        "MatMul": matmuls,
        "matmulv3": ["MatMulV3"],
        "gmm": ["GroupedMatmul"],
        "rms_norm": ["AddRmsNorm"],
        "norm": ["AddRmsNorm", "LayerNormV4"],
        "conv": ["Conv2D"],
        "gelu": ["FastGelu"],
    }.items():
        assert [each for each in types if selects(op, each)] == expected, op


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (("4,8;;3", "FLOAT;DT_UNDEFINED;DT_INT4", "4,8", "FLOAT16"), 128 + 2 + 64),
        (("4,8", "FLOAT", float("nan"), "FLOAT"), 128),
        (("4,8", "65535", "4,8", "FLOAT"), None),
        (("4,8", "FLOAT", None, None), None),
        (("-1,8", "FLOAT", "4,8", "FLOAT"), None),
        ((float("nan"),) * 4, None),
    ],
)
def test_least_bytes_of_any_operator(cells, expected):
    assert least_bytes(*cells) == expected
