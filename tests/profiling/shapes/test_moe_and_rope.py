import pytest

from ascend_assets.profiling.shapes.decoding import decode
from ascend_assets.profiling.shapes.tensors import Cells

ROUTED = "T=64, H=32, k=4, rows=256"


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "expected"),
    [
        ("MoeGatingTopK", "12,128;", "12,8;12,8;12,128", "T=12, E=128, k=8"),
        ("MoeGatingTopKSoftmaxV2", "2,6,128", "2,6,8;2,6,8", "T=12, E=128, k=8"),
        ("MoeInitRouting", "64,32;64,4;64,4", "256,32;256;256", ROUTED),
        ("MoeInitRoutingV3", "64,32;64,4;;", "256,32;256;8;", ROUTED),
        ("MoeInitRoutingV2", "64,32;64,4", "8,40,32;256", "T=64, H=32, k=4, rows=320"),
        ("MoeInitRoutingV2Grad", "256,32;256", "64,32", ROUTED),
        ("MoeFinalizeRoutingV2", "256,32;256;;;;64,4;", "64,32", ROUTED),
        ("MoeFinalizeRoutingV2Grad", "64,32;256;256,32;64,4", "256,32;64,4", ROUTED),
        ("MoeTokenPermute", "64,32;64,4", "256,32;256", ROUTED),
        ("MoeTokenUnpermute", "256,32;256;64,4", "64,32", ROUTED),
        ("MoeTokenUnpermuteGrad", "256,32;64,32;256;64,4", "256,32;64,4", ROUTED),
        ("MoeDistributeDispatchV2", "64,32;64,4;;64", "256,32;256;16", ROUTED),
        ("MoeDistributeCombineV2", "256,32;64,4;1024;128", "64,32", ROUTED),
        ("RotaryPositionEmbedding", "9,1,16,8;9,1,1,8;9,1,1,8", "9,1,16,8", "rows=144, hidden=8"),
        ("ApplyRotaryPosEmb", "1,9,4,8;1,9,1,8;1,9,1,8;1,9,1,8", "", "rows=45, hidden=8"),
        ("RopeWithSinCosCache", "9;9,32;9,8;4096,8", "9,32;9,8", "rows=9, hidden=40"),
        ("AddLayerNormGrad", "6,32;6,32;6,32;6,1;6,1;32", "6,32;32;32", "rows=6, hidden=32"),
    ],
)
def test_sizes(op_type, inputs, outputs, expected):
    found = decode(op_type, Cells(inputs, outputs)).fields()
    assert (found.get("label"), found["flops"]) == (expected, None)


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "formats"),
    [
        ("GroupedMatmulSwigluQuant", "64,32;8,32,128;8,128;64;8", "64,64;64", ""),
        ("GroupedMatmulSwigluQuant", "64,32;8,4,2,16,32;8,128", "64,64;64", "ND;FRACTAL_NZ;ND"),
        ("GroupedMatmulSwigluQuantV2", "64,32;64;8;8,32,128;8,128", "64,64;64", ""),
        ("GroupedMatmulFinalizeRouting", "64,32;8,32,128;8,128;;64;8", "16,128", ""),
        ("GroupedMatmulAdd", "32,64;32,128;8;512,128", "512,128", ""),
    ],
)
def test_fused_grouped_matmuls(op_type, inputs, outputs, formats):
    found = decode(op_type, Cells(inputs, outputs, input_formats=formats)).fields()
    assert (found["label"], found["flops"]) == ("E=8, M=64, K=32, N=128", 2 * 64 * 32 * 128)
    assert found["flops_upper_bound"]


def test_the_first_finalize_routing_has_its_index_behind_other_tensors():
    dtypes = "BF16;BF16;BF16;BF16;INT32;INT32"
    cells = Cells("256,32;64,32;8,32;64,4;256;64,4", "64,32", dtypes)
    assert decode("MoeFinalizeRouting", cells).fields()["label"] == ROUTED


def test_a_buffer_and_a_cache_give_no_bytes():
    dispatch = Cells("12,2048;12,8", "768,2048", "BF16;INT32", "BF16")
    assert decode("MoeDistributeDispatchV2", dispatch).fields()["bytes"] is None
    assert decode("MoeInitRoutingV2", dispatch).fields()["bytes"] == 780 * 2048 * 2 + 96 * 4


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs"),
    [
        ("MoeGatingTopK", "12,4", "12,8"),
        ("MoeTokenPermute", "64,32;64,4", "256,16"),
        ("MoeTokenUnpermute", "256,32;256", ""),
        ("RotaryMul", "9,16,8;9,1,8;9,1,4", "9,16,8"),
        ("GroupedMatmulSwigluQuant", "64,32;8,32,128", "64,128"),
    ],
)
def test_shapes_that_do_not_fit_get_an_error(op_type, inputs, outputs):
    assert decode(op_type, Cells(inputs, outputs)).fields()["error"]
