import pytest

from ascend_assets.analysis.shapes.decoding import decode
from ascend_assets.analysis.shapes.tensors import Cells

X = "6,5,32"


@pytest.mark.parametrize(
    ("op_type", "inputs", "family"),
    [
        ("RmsNorm", f"{X};32", "rmsnorm"),
        ("RmsNorm", f"{X};1,32", "rmsnorm"),
        ("AddRmsNorm", f"{X};{X};32", "rmsnorm"),
        ("AddRmsNormQuant", f"{X};{X};32;32;", "rmsnorm"),
        ("RmsNormGrad", f"{X};{X};6,5,1;32", "rmsnorm"),
        ("LayerNormV3", f"{X};32;32", "layernorm"),
        ("LayerNormV4", f"{X};1;32;32", "layernorm"),
        ("LayerNormV4", f"{X};1;;", "layernorm"),
        ("AddLayerNorm", f"{X};{X};32;32;", "layernorm"),
        ("LayerNormGradV3", f"{X};{X};6,5,1;6,5,1;32", "layernorm"),
    ],
)
def test_norms_are_rows_of_gammas_size(op_type, inputs, family):
    found = decode(op_type, Cells(inputs, f"{X};6,5,1"))
    assert (found["family"], found["label"], found["flops"]) == (family, "rows=30, hidden=32", None)


def test_gamma_may_have_several_axes():
    assert decode("LayerNormV3", Cells(f"{X};5,32;5,32"))["label"] == "rows=6, hidden=160"


def test_a_second_activation_is_not_taken_for_gamma():
    assert "error" in decode("LayerNormXBackpropV2", Cells(f"{X};{X};6,5,1;6,5,1;32", X))


def test_a_norm_moves_its_inputs_and_outputs_once():
    found = decode("RmsNorm", Cells(f"{X};32", f"{X};6,5,1", "DT_BF16;DT_BF16", "DT_BF16;FLOAT"))
    assert found["bytes"] == 960 * 2 + 32 * 2 + 960 * 2 + 30 * 4


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "label"),
    [
        ("SwiGlu", "10,64", "10,32", "rows=10, hidden=32"),
        ("SwiGlu", "10,64", "5,64", "rows=64, hidden=5"),
        ("SwiGlu", "10,64", "", "rows=10, hidden=32"),
        ("SwiGluGrad", "10,32;10,64", "10,64", "rows=10, hidden=32"),
        ("SwiGlu", "10,64", "10,64", None),
    ],
)
def test_swiglu_halves_one_axis(op_type, inputs, outputs, label):
    assert decode(op_type, Cells(inputs, outputs)).get("label") == label


IMAGE, FILTER, RESULT = "2,4,14,14,16", "36,2,16,16", "2,2,12,12,16"


@pytest.mark.parametrize(
    ("op_type", "cells", "upper_bound"),
    [
        ("Conv2D", Cells(f"{IMAGE};{FILTER}", RESULT), True),
        ("Conv2DBackpropInput", Cells(f"4;{FILTER};{RESULT}", IMAGE), True),
        ("Conv2DBackpropFilter", Cells(f"{IMAGE};4;{RESULT}", FILTER), True),
        ("Conv2DV2", Cells("2,64,14,14;32,64,3,3", "2,32,12,12"), False),
        ("Conv2D", Cells("2,14,14,64;3,3,64,32", "2,12,12,32", "", "", "NHWC;HWCN", "NHWC"), False),
    ],
)
def test_a_convolution_is_the_same_in_every_format_and_direction(op_type, cells, upper_bound):
    found = decode(op_type, cells)
    assert found["label"] == "N=2, Cin=64, Cout=32, Ho=12, Wo=12, KhKw=9"
    assert found["flops"] == 2 * 2 * 12 * 12 * 32 * 64 * 9
    assert found["flops_upper_bound"] == upper_bound


def test_a_grouped_convolution_does_a_share_of_the_work():
    found = decode("Conv2DV2", Cells("2,64,14,14;32,16,3,3", "2,32,12,12"))
    assert found["flops"] == 2 * 2 * 12 * 12 * 32 * 16 * 9


def test_the_bias_has_the_true_output_channels():
    assert decode("Conv2D", Cells(f"{IMAGE};{FILTER};20", RESULT))["out_channels"] == 20
