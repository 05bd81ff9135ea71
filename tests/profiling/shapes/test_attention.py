import pytest

from ascend_assets.core.resources import text
from ascend_assets.profiling.shapes.decoding import decode
from ascend_assets.profiling.shapes.tensors import Cells

B, N, NKV, SQ, SKV, D = 2, 8, 4, 512, 1024, 64
DENSE = 2 * B * N * SQ * SKV * 2 * D
LABEL = "B=2, N=8, Nkv=4, S=512, Skv=1024, D=64"
STATS = "2,8,512,8"
LAYOUTS = {
    "SBH": ("512,2,512", "1024,2,256"),
    "BSH": ("2,512,512", "2,1024,256"),
    "BNSD": ("2,8,512,64", "2,4,1024,64"),
    "BSND": ("2,512,8,64", "2,1024,4,64"),
}


def infer(query, key, op_type="FusedInferAttentionScore", **slots):
    inputs = [query, key, key, *(slots.get(f"slot{slot}", "") for slot in range(3, 31))]
    return decode(op_type, Cells(";".join(inputs), query, "FLOAT16;" * 31, "FLOAT16")).fields()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_softmax_max_reveals_the_training_layout(layout):
    q, k = LAYOUTS[layout]
    found = decode(
        "FlashAttentionScore", Cells(f"{q};{k};{k};;;;", f"{STATS};{STATS};;{q}")
    ).fields()
    assert (found["label"], found["rule"]) == (LABEL, layout)
    assert (found["flops"], found["flops_upper_bound"]) == (DENSE, True)


@pytest.mark.parametrize("between", ["", "2048,2048;", ";;;2048,2048;"])
def test_the_gradient_finds_softmax_max_wherever_absent_inputs_left_it(between):
    q, k = LAYOUTS["SBH"]
    inputs = f"{q};{k};{k};{q};{between}{STATS};{STATS};;{q}"
    found = decode("FlashAttentionScoreGrad", Cells(inputs, f"{q};{k};{k}")).fields()
    assert (found["label"], found["flops"]) == (LABEL, 2.5 * DENSE)


def test_narrower_values_cost_less():
    found = decode(
        "FlashAttentionScore", Cells("1,4,32,192;1,4,32,192;1,4,32,128", "1,4,32,8")
    ).fields()
    assert found["flops"] == 2 * 4 * 32 * 32 * (192 + 128)


@pytest.mark.parametrize(("mask", "ambiguous"), [("1,1,256,256", False), ("", True)])
def test_flattened_statistics_need_the_mask_to_tell_batch_from_length(mask, ambiguous):
    inputs = f"256,2,320;256,2,320;256,2,320;;;;{mask}"
    found = decode("FlashAttentionScore", Cells(inputs, str(2 * 5 * 256 * 8))).fields()
    assert found["label"].startswith("B=2, N=5, Nkv=5, S=256, D=64")
    assert found["ambiguous"] == ambiguous


def test_packed_training_sequences_get_no_flops():
    found = decode("FlashAttentionScore", Cells("900,8,64;900,2,64;900,2,64", "900,8,8")).fields()
    assert (found["label"], found["flops"]) == ("T=900, N=8, Nkv=2, D=64", None)


@pytest.mark.parametrize(("outputs", "reason"), [("2,7,512,8", "no_layout"), ("", "needs_output")])
def test_heads_are_never_guessed(outputs, reason):
    found = decode("FlashAttentionScore", Cells("512,2,512;512,2,512;512,2,512", outputs)).fields()
    assert found["error"] == text(f"shapes.error.{reason}")


@pytest.mark.parametrize("op_type", ["FusedInferAttentionScore", "PromptFlashAttention"])
@pytest.mark.parametrize("layout", ["BNSD", "BSND"])
def test_contiguous_inference(op_type, layout):
    found = infer(*LAYOUTS[layout], op_type)
    assert (found["label"], found["rule"], found["flops"]) == (LABEL, layout, DENSE)


def test_bsh_inference_hides_its_heads_but_not_its_work():
    found = infer(*LAYOUTS["BSH"])
    assert (found["label"], found["flops"]) == ("B=2, S=512, Skv=1024, H=512", DENSE)


def test_a_layout_that_is_a_guess_says_so():
    found = infer("2,8,32,64", "2,8,32,64")
    assert (found["label"], found["flops"]) == ("B=2, N=8, Nkv=8, S=32, D=64 (?)", None)


def test_packed_prefill():
    found = infer("3000,4,128", "3000,1,128", slot5="7", slot6="7")
    assert (found["label"], found["flops"]) == ("B=7, T=3000, N=4, Nkv=1, D=128", None)


@pytest.mark.parametrize("cache", ["999,128,256", "999,2,128,128", "999,2,8,128,16"])
def test_the_pool_of_a_paged_cache_is_neither_batch_nor_traffic(cache):
    found = infer("6,8,128", cache, slot14="6,40")
    assert found["label"] == "B=6, T=6, N=8, Nkv=2, D=128, block=128"
    assert (found["flops"], found["bytes"]) == (None, None)


def test_paged_mla_shows_its_rope():
    found = infer("4,16,1,512", "99,1,128,512", slot14="4,9", slot24="4,16,1,64")
    assert found["label"].startswith("B=4, N=16, Nkv=1, S=1, D=512+64, block=128")


def test_a_block_table_is_found_when_absent_inputs_were_dropped():
    dtypes = "FLOAT16;FLOAT16;FLOAT16;INT64;INT32"
    cells = Cells("6,1,4096;6,128,1024;6,128,1024;6;6,1", "6,1,4096", dtypes)
    found = decode("IncreFlashAttention", cells).fields()
    assert (found["label"], found["flops"]) == ("B=6, S=1, H=4096, block=128", None)


def test_paged_attention():
    found = decode("PagedAttention", Cells("6,8,64;99,16,2,64;99,16,2,64;6,4;6", "6,8,64")).fields()
    assert (found["label"], found["flops"]) == ("T=6, N=8, Nkv=2, D=64, block=16", None)


def test_a_list_of_keys_is_not_read_as_one():
    key = "1,4,64,32"
    found = infer("1,4,1,32", key, slot3=key, slot4=key)
    assert found["error"] == text("shapes.error.tensor_lists")
