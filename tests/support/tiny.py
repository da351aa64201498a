"""Tiny random models and real tokenizers, built on the spot."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    PreTrainedTokenizerFast,
    T5Config,
    T5ForConditionalGeneration,
)

CHATML = (
    "{% for m in messages %}{{ '<|start|>' + m.role + '\\n' + m.content + '<|end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|start|>assistant\\n' }}{% endif %}"
)
VOCABULARY = 320
OLDER_TYPES = ("gpt2", "gpt_neox", "gptj", "llama", "mistral", "qwen2", "qwen3")
"""Some that take every fast path. `support.families` has newer ones."""

_CORPUS = ["Answer: yes", "Answer: no", "Add one and two. It is so", "user assistant system"] * 9


def tokenizer(template=None, adds_bos=False, eos="<|end|>", sentencepiece=False):
    """Its pad token is its EOS, as in many instruction models."""
    core = Tokenizer(models.BPE())
    if sentencepiece:
        core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        core.decoder = decoders.Metaspace(prepend_scheme="never")
        alphabet = [chr(code) for code in (10, *range(33, 127))]
    else:
        core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        core.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<|end|>", "<s>", "</s>", "<|start|>"],
        initial_alphabet=alphabet,
        show_progress=False,
    )
    core.train_from_iterator(_CORPUS, trainer)
    if adds_bos:
        core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token=eos, pad_token=eos, chat_template=template
    )


def filled_tokenizer(template=CHATML, **more):
    """With as many tokens as a tiny model has rows, so that adding one takes a resize."""
    found = tokenizer(template, **more)
    found.add_tokens([f"<spare{n}>" for n in range(VOCABULARY - len(found))])
    return found


def causal(model_type, **changes):
    torch.manual_seed(0)
    settings = {
        "vocab_size": VOCABULARY,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 128,
        "initializer_range": 0.2,
        "bos_token_id": 1,
        "eos_token_id": 0,
    }
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **settings | changes))


def llama(eos_token_id=0):
    return causal("llama", eos_token_id=eos_token_id)


def t5(dropout=0.0):
    torch.manual_seed(0)
    config = T5Config(
        vocab_size=VOCABULARY,
        d_model=32,
        d_kv=8,
        d_ff=64,
        num_layers=2,
        num_heads=4,
        dropout_rate=dropout,
        decoder_start_token_id=0,
        eos_token_id=2,
    )
    return T5ForConditionalGeneration(config)


def save_t5(folder, dropout=0.0):
    """Its tokenizer ends every text with the EOS, and has no chat template."""
    its_tokenizer = tokenizer(eos="</s>")
    its_tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "$A </s>", special_tokens=[("</s>", 2)]
    )
    t5(dropout).save_pretrained(folder)
    its_tokenizer.save_pretrained(folder)
    return folder


def save_llama(folder, its_tokenizer):
    llama(its_tokenizer.eos_token_id).save_pretrained(folder)
    its_tokenizer.save_pretrained(folder)
    return folder
