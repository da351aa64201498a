"""Tiny random vision-language models with their families' real processors, and images for them."""

import io
import json

import numpy as np
import PIL.Image
import torch
import transformers as tf

from support import tiny

_TEXT = {
    "vocab_size": 384,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,
    "bos_token_id": 1,
    "eos_token_id": 0,
    "pad_token_id": 2,
}
_WINDOW = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
_TOWER = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.2,
}
_PATCHES = _TOWER | {"image_size": 32, "patch_size": 8}
_QWEN_TOWER = {
    "depth": 2,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_heads": 2,
    "out_hidden_size": 32,
    "patch_size": 8,
    "num_position_embeddings": 64,
    "initializer_range": 0.2,
}
_M_ROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_interleaved": True}
_QWEN_IMAGE = "<|vision_start|><|image_pad|><|vision_end|>"


def _template(image):
    return (
        "{% for m in messages %}{{ '<|start|>' + m.role + '\\n' }}"
        "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
        "{{ part.text if part.type == 'text' else '" + image + "' }}{% endfor %}{% endif %}"
        "{{ '<|end|>\\n' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|start|>assistant\\n' }}{% endif %}"
    )


def _tokenizer(image, *unnamed, **named):
    found = tiny.tokenizer(_template(image))
    found.add_tokens([*unnamed, *named.values()], special_tokens=True)
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=found.backend_tokenizer,
        chat_template=found.chat_template,
        extra_special_tokens=named,
        **found.special_tokens_map,
    )


def _qwen(text, tower):
    names = ("image_pad", "video_pad", "vision_start", "vision_end")
    tokenizer = _tokenizer(_QWEN_IMAGE, *(f"<|{name}|>" for name in names))
    size = {"shortest_edge": 32 * 32, "longest_edge": 96 * 96}
    images = tf.Qwen2VLImageProcessor(size=size, patch_size=8)
    ids = {
        f"{name.removesuffix('_pad')}_token_id": tokenizer.convert_tokens_to_ids(f"<|{name}|>")
        for name in names
    }
    processor = tf.Qwen3VLProcessor(images, tokenizer, tf.Qwen3VLVideoProcessor())
    return processor, {"text_config": _TEXT | text, "vision_config": _QWEN_TOWER | tower, **ids}


def _qwen3_vl():
    rope = _M_ROPE | {"mrope_section": [4, 2, 2]}
    return _qwen({"rope_parameters": rope}, {"deepstack_visual_indexes": [0]})


def _qwen3_5():
    text = {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
        "rope_parameters": _M_ROPE | {"mrope_section": [2, 1, 1], "partial_rotary_factor": 0.5},
    }
    return _qwen(text, {})


def _gemma3():
    tokenizer = _tokenizer("<boi>", boi_token="<boi>", eoi_token="<eoi>", image_token="<soft>")
    images = tf.Gemma3ImageProcessor(size={"height": 32, "width": 32})
    return tf.Gemma3Processor(images, tokenizer, image_seq_length=4), {
        "text_config": _TEXT | _WINDOW,
        "vision_config": _PATCHES,
        "mm_tokens_per_image": 4,
        "boi_token_index": tokenizer.boi_token_id,
        "eoi_token_index": tokenizer.eoi_token_id,
        "image_token_index": tokenizer.image_token_id,
    }


def _gemma4():
    names = ("boi", "eoi", "image", "audio", "boa", "eoa")
    tokenizer = _tokenizer("<image>", **{f"{name}_token": f"<{name}>" for name in names})
    images = tf.Gemma4ImageProcessor(patch_size=4, pooling_kernel_size=2, max_soft_tokens=140)
    parts = tf.Gemma4AudioFeatureExtractor(), images, tokenizer, tf.Gemma4VideoProcessor()
    text = {
        "global_head_dim": 16,
        "vocab_size_per_layer_input": 384,
        "hidden_size_per_layer_input": 8,
        "use_bidirectional_attention": "vision",
    }
    tower = {"num_key_value_heads": 2, "head_dim": 8, "patch_size": 4, "pooling_kernel_size": 2}
    return (processor := tf.Gemma4Processor(*parts)), {
        "text_config": _TEXT | _WINDOW | text,
        "vision_config": _TOWER | tower | {"position_embedding_size": 512},
        "video_token_id": processor.video_token_id,
        **{f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in names[:4]},
    }


def _mistral3():
    tokenizer = _tokenizer("[IMG]", "[IMG]", "[IMG_BREAK]", "[IMG_END]")
    images = tf.PixtralImageProcessor(size={"longest_edge": 96}, patch_size=8)
    processor = tf.PixtralProcessor(images, tokenizer, patch_size=8, spatial_merge_size=2)
    return processor, {
        "text_config": _TEXT | {"model_type": "mistral", "sliding_window": None},
        "vision_config": _PATCHES | {"model_type": "pixtral", "head_dim": 8, "image_size": 96},
        "image_token_index": processor.image_token_id,
        "tie_word_embeddings": False,
    }


def _llava():
    tokenizer = _tokenizer("<image>\\n", "<image>")
    images = tf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    processor = tf.LlavaProcessor(images, tokenizer, 8, "default", num_additional_image_tokens=1)
    return processor, {
        "text_config": _TEXT | {"model_type": "llama"},
        "vision_config": _PATCHES | {"model_type": "clip_vision_model"},
        "image_token_index": processor.image_token_id,
    }


def _idefics3():
    tiles = [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
    tokenizer = _tokenizer("<image>", "<global-img>", *tiles)
    images = tf.Idefics3ImageProcessor(
        size={"longest_edge": 64}, max_image_size={"longest_edge": 32}
    )
    processor = tf.Idefics3Processor(images, tokenizer, image_seq_len=4)
    return processor, {
        "text_config": _TEXT | {"model_type": "llama"},
        "vision_config": _PATCHES,
        "image_token_id": processor.image_token_id,
        "pad_token_id": 2,
    }


_BUILDERS = {
    build.__name__[1:]: build
    for build in (_qwen3_vl, _qwen3_5, _gemma3, _gemma4, _mistral3, _llava, _idefics3)
}
FAMILIES = tuple(_BUILDERS)


def save_vision_model(folder, family):
    processor, settings = _BUILDERS[family]()
    torch.manual_seed(0)
    config = tf.AutoConfig.for_model(family, **json.loads(json.dumps(settings)))
    model = tf.AutoModelForImageTextToText.from_config(config)
    for weight in model.parameters():
        if weight.ndim > 1 and not weight.any():  # as Gemma 3's projector, which hides the image
            weight.data.normal_(std=0.2)
    model.generation_config.eos_token_id = 0
    model.save_pretrained(folder)
    processor.chat_template = processor.tokenizer.chat_template
    processor.save_pretrained(folder)
    return folder


def picture(seed=0, size=(64, 48)):
    """Blocks of random colours."""
    blocks = np.random.default_rng(seed).integers(256, size=(4, 4, 3), dtype=np.uint8)
    return PIL.Image.fromarray(blocks).resize(size, PIL.Image.Resampling.NEAREST)


def file_of(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()
