"""Packed rows and the fused head, against the stock model of each type that gets them."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.utils._python_dispatch import TorchDispatchMode

from support import tiny
from support.objective import ROWS, stock_loss
from support.training import CPU
from tunewright_trainer.data.examples import TokenSequence
from tunewright_trainer.models import lm_head
from tunewright_trainer.models.forward import Forward
from tunewright_trainer.models.loading import load_model
from tunewright_trainer.models.packing import is_packed
from tunewright_trainer.models.tensors import autocast

WINDOW = {"sliding_window": 6, "use_sliding_window": True, "max_window_layers": 1}
QUIRKS = {
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "gptj": {"rotary_dim": 4},
    "mistral": {"sliding_window": 6},
    "qwen2": WINDOW,
    "qwen3": WINDOW | {"head_dim": 8},
    "gemma2": {"head_dim": 8, "final_logit_softcapping": 2.0},
}
# More supervised tokens than one chunk of the head takes.
MANY = [*ROWS, TokenSequence(list(range(3, 120)), [False] * 2 + [True] * 115)]
TOKENS = sum(sum(row.supervised) for row in MANY)


def both(folder, model_type, device=CPU, dtype=torch.float32):
    stock = tiny.causal(model_type, **QUIRKS.get(model_type, {})).eval()
    stock.save_pretrained(folder)
    return stock, load_model(folder, "", dtype, device, packed=True)


def gradient_of(model):
    return {name: weight.grad.float().cpu() for name, weight in model.named_parameters()}


@pytest.mark.parametrize("model_type", [*tiny.OLDER_TYPES, "gemma2", "bloom"])
def test_loss_and_gradient_are_the_stock_models(tmp_path, model_type, device):
    stock, ours = both(tmp_path, model_type, device := torch.device(device))
    assert (is_packed(ours), lm_head.can_fuse(ours)) == (model_type != "bloom", True)
    (expected := stock_loss(stock, MANY)).backward()
    (found := Forward.of(ours, MANY, device).cross_entropy() / TOKENS).backward()
    assert found.item() == pytest.approx(expected.item(), abs=1e-5)
    torch.testing.assert_close(gradient_of(ours), gradient_of(stock), atol=1e-5, rtol=0)


@pytest.mark.parametrize("model_type", tiny.OLDER_TYPES)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_changing_one_row_leaves_the_next_alone(tmp_path, model_type, precision, device):
    _, model = both(tmp_path, model_type, device := torch.device(device))
    changed = ROWS[0]._replace(input_ids=[token + 1 for token in ROWS[0].input_ids])
    with autocast(precision, device):
        before, after = (
            Forward.of(model, [r, ROWS[2]], device).logits() for r in (ROWS[0], changed)
        )
    border = sum(ROWS[0].supervised)
    assert not torch.equal(before[:border], after[:border])
    assert torch.equal(before[border:], after[border:])


@pytest.mark.parametrize("model_type", tiny.OLDER_TYPES)
def test_bf16_gives_the_gradient_up_to_rounding(tmp_path, model_type, device):
    """On a GPU this is the one kernel for all rows. Rows that see each other are off by 0.2."""
    stock, ours = both(tmp_path, model_type, device := torch.device(device))
    stock_loss(stock, MANY).backward()
    with autocast("bf16", device):
        loss = Forward.of(ours, MANY, device).cross_entropy() / TOKENS
    loss.backward()
    found, wanted = (
        torch.cat([g.flatten() for g in gradient_of(m).values()]) for m in (ours, stock)
    )
    assert (found - wanted).norm() / wanted.norm() < 0.06


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.shapes = set(), set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.names.add(str(func))
        self.shapes.add(getattr(result, "shape", None))
        return result


@pytest.mark.parametrize("model_type", tiny.OLDER_TYPES)
def test_the_gpus_path_takes_one_kernel_and_reads_no_value(tmp_path, model_type):
    """Tensors on the meta device check arguments and shapes, and raise if a value is read."""
    model = both(tmp_path, model_type, dtype=torch.bfloat16)[1].to(meta := torch.device("meta"))
    with Calls() as calls:
        Forward.of(model, MANY, meta).cross_entropy().backward()
    assert len({name for name in calls.names if "varlen_attn" in name}) == 2
    assert not any("scaled_dot_product" in name for name in calls.names)


def test_t5_reads_no_value():
    with Calls() as calls:
        Forward.of(tiny.t5(), MANY, torch.device("cpu")).cross_entropy().backward()
    assert any("attention" in name or "softmax" in name for name in calls.names)
    assert not any("_local_scalar_dense" in name for name in calls.names)


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["llama", "t5"])
def test_the_host_never_waits_for_a_pass(tmp_path, family):
    cuda, half = torch.device("cuda"), torch.bfloat16
    model = tiny.t5().to(cuda, half) if family == "t5" else both(tmp_path, family, cuda, half)[1]
    torch.cuda.set_sync_debug_mode("error")
    try:
        (loss := Forward.of(model, MANY, cuda).cross_entropy()).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_logits_exist_only_a_chunk_at_a_time(tmp_path):
    model = both(tmp_path, "llama")[1].requires_grad_(False)
    model.model.norm.weight.requires_grad_()
    with Calls() as calls:
        Forward.of(model, MANY, CPU).cross_entropy().backward()
    logits = [shape for shape in calls.shapes if shape and shape[-1] == tiny.VOCABULARY]
    assert {shape[-2] for shape in logits} - {model.config.hidden_size} == {128, TOKENS - 128}


def test_an_adapter_on_the_head_is_trained(tmp_path):
    def adapted(model):
        torch.manual_seed(0)
        config = LoraConfig(target_modules=["lm_head"], init_lora_weights=False)
        return get_peft_model(model, config)

    stock, ours = map(adapted, both(tmp_path, "llama"))
    stock_loss(stock, MANY).backward()
    (Forward.of(ours, MANY, CPU).cross_entropy() / TOKENS).backward()
    found, wanted = (model.lm_head.lora_A["default"].weight.grad for model in (ours, stock))
    torch.testing.assert_close(found, wanted, atol=1e-5, rtol=0)
