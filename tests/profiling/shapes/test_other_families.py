import pytest

from ascend_assets.profiling.shapes.decoding import decode
from ascend_assets.profiling.shapes.tensors import Cells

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
    found = decode(op_type, Cells(inputs, f"{X};6,5,1")).fields()
    assert (found["family"], found["label"], found["flops"]) == (family, "rows=30, hidden=32", None)


def test_gamma_may_have_several_axes():
    assert decode("LayerNormV3", Cells(f"{X};5,32;5,32")).fields()["label"] == "rows=6, hidden=160"


def test_a_second_activation_is_not_taken_for_gamma():
    assert "error" in decode("LayerNormXBackpropV2", Cells(f"{X};{X};6,5,1;6,5,1;32", X)).fields()


def test_a_norm_moves_its_inputs_and_outputs_once():
    found = decode(
        "RmsNorm", Cells(f"{X};32", f"{X};6,5,1", "DT_BF16;DT_BF16", "DT_BF16;FLOAT")
    ).fields()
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
    assert decode(op_type, Cells(inputs, outputs)).fields().get("label") == label


IMAGE, FILTER, RESULT = "2,4,14,14,16", "36,2,16,16", "2,2,12,12,16"


@pytest.mark.parametrize(
    ("op_type", "cells", "upper_bound"),
    [
        ("Conv2D", Cells(f"{IMAGE};{FILTER}", RESULT), True),
        ("Conv2DBackpropInput", Cells(f"4;{FILTER};{RESULT}", IMAGE), True),
        ("Conv2DBackpropFilter", Cells(f"{IMAGE};4;{RESULT}", FILTER), True),
        ("Conv2DBackpropInputD", Cells(f"{FILTER};{RESULT}", IMAGE), True),
        ("Conv2DBackpropFilterD", Cells(f"{IMAGE};{RESULT}", FILTER), True),
        ("Conv2DV2", Cells("2,64,14,14;32,64,3,3", "2,32,12,12"), False),
        ("Conv2D", Cells("2,14,14,64;3,3,64,32", "2,12,12,32", "", "", "NHWC;HWCN", "NHWC"), False),
    ],
)
def test_a_convolution_is_the_same_in_every_format_and_direction(op_type, cells, upper_bound):
    found = decode(op_type, cells).fields()
    assert found["label"] == "N=2, Cin=64, Cout=32, Ho=12, Wo=12, KhKw=9"
    assert found["flops"] == 2 * 2 * 12 * 12 * 32 * 64 * 9
    assert found["flops_upper_bound"] == upper_bound


def test_a_grouped_convolution_does_a_share_of_the_work():
    found = decode("Conv2DV2", Cells("2,64,14,14;32,16,3,3", "2,32,12,12")).fields()
    assert found["flops"] == 2 * 2 * 12 * 12 * 32 * 16 * 9


def test_the_bias_has_the_true_output_channels():
    assert decode("Conv2D", Cells(f"{IMAGE};{FILTER};20", RESULT)).fields()["out_channels"] == 20


VOLUME, VOLUME_RESULT = "2,5,4,14,14,16", "2,3,2,12,12,16"


@pytest.mark.parametrize(
    ("op_type", "cells"),
    [
        ("Conv3D", Cells(f"{VOLUME};108,2,16,16", VOLUME_RESULT)),
        ("Conv3DBackpropInputV2", Cells(f"5;108,2,16,16;{VOLUME_RESULT}", VOLUME)),
        ("Conv3DBackpropFilterV2", Cells(f"{VOLUME};5;{VOLUME_RESULT}", "108,2,16,16")),
        ("Conv3DV2", Cells("2,64,5,14,14;32,64,3,3,3", "2,32,3,12,12")),
        (
            "Conv3DV2",
            Cells("2,5,14,14,64;3,3,3,64,32", "2,3,12,12,32", "", "", "NDHWC;DHWCN", "NDHWC"),
        ),
    ],
)
def test_a_3d_convolution_is_the_same_in_every_format_and_direction(op_type, cells):
    found = decode(op_type, cells).fields()
    assert found["label"] == "N=2, Cin=64, Cout=32, Do=3, Ho=12, Wo=12, KdKhKw=27"
    assert found["flops"] == 2 * 2 * 3 * 12 * 12 * 32 * 64 * 27


def test_a_2d_gradient_that_runs_as_conv3d_does_the_2d_work():
    found = decode(
        "Conv3DBackpropInputV2", Cells("5;32,64,1,3,3;2,32,1,12,12", "2,64,1,14,14")
    ).fields()
    assert (found["flops"], found["kernel_area"]) == (2 * 2 * 12 * 12 * 32 * 64 * 9, 9)


@pytest.mark.parametrize(("op_type", "size"), [("Conv2DTranspose", "4;"), ("Conv2DTransposeD", "")])
def test_a_transposed_convolution_works_once_for_each_position_of_its_input(op_type, size):
    found = decode(op_type, Cells(f"{size}2,32,12,12;32,64,2,2;64", "2,64,24,24")).fields()
    assert found["label"] == "N=2, Cin=32, Cout=64, Ho=24, Wo=24, KhKw=4"
    assert found["flops"] == 2 * 2 * 12 * 12 * 32 * 64 * 4


@pytest.mark.parametrize(("rows", "area"), [(13, 49), (64, 256), (3, 9), (1, None), (5, None)])
def test_a_filter_of_four_channels_packs_four_taps_in_a_row(rows, area):
    cells = Cells(f"2,1,224,224,16;{rows},4,16,16", "2,4,14,14,16", "", "", "NC1HWC0;FRACTAL_Z_C04")
    found = decode("Conv2D", cells).fields()
    assert (found["kernel_area"], found["in_channels"]) == (area, 4)
    assert found["flops"] >= 2 * 2 * 14 * 14 * 64 * 4 * (area or 1)


@pytest.mark.parametrize(
    ("op_type", "weight", "layout", "channels_a_group"),
    [
        ("Conv2D", "600,1,16,8", "FRACTAL_Z:192", 1),
        ("Conv2D", "600,1,16,8", "FRACTAL_Z:48", 4),
        ("Conv2D", "600,6,16,8", "FRACTAL_Z:2", 96),
        ("Conv2D", "600,1,16,8", "FRACTAL_Z", None),
        ("DepthwiseConv2D", "600,1,16,8", "FRACTAL_Z", 1),
        ("DepthwiseConv2D", "24,5,5,1,8,8", "C1HWNCoC0", 1),
    ],
)
def test_the_zeros_in_a_blocked_grouped_filter_are_no_work(
    op_type, weight, layout, channels_a_group
):
    cells = Cells(f"2,24,14,14,8;{weight}", "2,24,14,14,8", "", "", f"NC1HWC0;{layout}")
    found = decode(op_type, cells).fields()
    assert found["kernel_area"] == 25
    assert found["flops"] == (channels_a_group and 2 * 2 * 14 * 14 * 192 * channels_a_group * 25)


@pytest.mark.parametrize("weight", ["1,64,3,3", "64,1,3,3"])
def test_a_plain_depthwise_filter(weight):
    found = decode("DepthwiseConv2D", Cells(f"2,64,14,14;{weight}", "2,64,12,12")).fields()
    assert (found["flops"], found["flops_upper_bound"]) == (2 * 2 * 12 * 12 * 64 * 9, False)
