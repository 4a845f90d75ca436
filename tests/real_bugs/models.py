"""Writes tiny models with random weights, which run the same cache code as large ones. Usage: models.py FOLDER

NAME.gguf is for llama.cpp and Ollama, and the folder NAME is for mlx-lm.
"""

import json
import re
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY, WIDTH, HEADS, HEAD, FEED_FORWARD, CONTEXT, WINDOW = 4096, 64, 2, 32, 128, 4096, 64
CONVOLUTION, ADAPTER_RANK = 3, 8
PEAKED = 1.5  # Where attention is spread evenly, a wrong key moves nothing.
TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


@dataclass(frozen=True)
class Kind:
    architecture: str
    layers: int
    mlx_type: str | None = None

    def attends(self, layer):
        return self.architecture != "lfm2" or layer % 2 == 1


KINDS = {
    "plain": Kind("llama", 2, "llama"),
    "flat": Kind("llama", 1),  # Its keys depend only on token and position, so a sound shift loses nothing.
    "window": Kind("gemma3", 6, "gemma3_text"),
    "hybrid": Kind("lfm2", 4, "lfm2"),
}
ADAPTERS = ("adapter-a", "adapter-b")  # for the plain model

MLX_NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "post_ffw_norm": "post_feedforward_layernorm",
}
MLX_RENAMED = {
    "llama": {},
    "gemma3": {"ffn_norm": "pre_feedforward_layernorm"},
    "lfm2": {
        "output": "model.embed_tokens",  # mlx-lm ties the two, so the output head takes the embeddings' place.
        "token_embd_norm": "model.embedding_norm",
        "attn_norm": "operator_norm",
        "attn_output": "self_attn.out_proj",
        "attn_q_norm": "self_attn.q_layernorm",
        "attn_k_norm": "self_attn.k_layernorm",
        "shortconv.conv": "conv.conv",
        "shortconv.in_proj": "conv.in_proj",
        "shortconv.out_proj": "conv.out_proj",
        "ffn_norm": "ffn_norm",
        "ffn_gate": "feed_forward.w1",
        "ffn_down": "feed_forward.w2",
        "ffn_up": "feed_forward.w3",
    },
}
MLX_SETTINGS = {
    "llama": {},
    "gemma3": {"sliding_window": WINDOW, "query_pre_attn_scalar": HEAD},
    "lfm2": {
        "norm_eps": 1e-5,
        "rope_theta": 1_000_000,
        "conv_bias": False,
        "conv_L_cache": CONVOLUTION,
        "block_dim": WIDTH,
        "block_ff_dim": FEED_FORWARD,
        "block_multiple_of": 1,
        "block_ffn_dim_multiplier": 1,
        "block_auto_adjust_ff_dim": False,
        "full_attn_idxs": [1, 3],
    },
}


def small_tokenizer():
    """SmolLM2's tokenizer, cut to its first tokens and the merges among them."""
    tokenizer = json.loads(Path(hf_hub_download(TOKENIZER, "tokenizer.json")).read_bytes())
    model = tokenizer["model"]
    model["vocab"] = {token: number for token, number in model["vocab"].items() if number < VOCABULARY}
    kept = []
    for merge in model["merges"]:
        left, right = merge.split(" ") if isinstance(merge, str) else merge
        if {left, right, left + right} <= model["vocab"].keys():
            kept.append(f"{left} {right}")
    model["merges"] = kept
    return tokenizer


def tokens_of(tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    return sorted(vocabulary, key=vocabulary.get)


def matrix(name, outputs, inputs, scale=1.0):
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    return (generator.standard_normal((outputs, inputs)) * scale / inputs**0.5).astype(np.float32)


def output_head(tokens):
    """Favours whole lower-case words, so a reply is valid UTF-8, never stops early and tokenizes back to itself."""
    scales = np.array([3.0 if re.fullmatch("Ġ[a-z]{2,}", token) else 0.3 for token in tokens], np.float32)
    return matrix("output", VOCABULARY, WIDTH) * scales[:, None]


def layer_weights(kind, layer):
    ones = np.ones(WIDTH, np.float32)
    shapes = {"ffn_gate": (FEED_FORWARD, WIDTH), "ffn_up": (FEED_FORWARD, WIDTH), "ffn_down": (WIDTH, FEED_FORWARD)}
    weights = {"attn_norm": ones, "ffn_norm": ones}
    if kind.attends(layer):
        shapes |= {"attn_q": (WIDTH, WIDTH, PEAKED), "attn_k": (WIDTH, WIDTH, PEAKED)}
        shapes |= {"attn_v": (WIDTH, WIDTH), "attn_output": (WIDTH, WIDTH)}
        if kind.architecture != "llama":
            weights |= dict.fromkeys(["attn_q_norm", "attn_k_norm"], np.full(HEAD, PEAKED, np.float32))
    else:
        shapes |= {"shortconv.conv": (WIDTH, CONVOLUTION), "shortconv.in_proj": (3 * WIDTH, WIDTH)}
        shapes |= {"shortconv.out_proj": (WIDTH, WIDTH)}
    if kind.architecture == "gemma3":
        weights |= {"post_attention_norm": ones, "post_ffw_norm": ones}
    for name, shape in shapes.items():
        weights[name] = matrix(f"blk.{layer}.{name}", *shape)
    return {f"blk.{layer}.{name}": values for name, values in weights.items()}


def all_weights(kind, tokens):
    # Gemma multiplies its embeddings by the root of the width, and they would drown out the context.
    scale = 1.0 if kind.architecture == "gemma3" else WIDTH**0.5
    last_norm = "token_embd_norm" if kind.architecture == "lfm2" else "output_norm"
    weights = {
        "token_embd": matrix("token_embd", VOCABULARY, WIDTH, scale),
        last_norm: np.ones(WIDTH, np.float32),
        "output": output_head(tokens),
    }
    for layer in range(kind.layers):
        weights |= layer_weights(kind, layer)
    return weights


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_gguf(path, kind, tokenizer):
    tokens, special = tokens_of(tokenizer), {token["content"] for token in tokenizer["added_tokens"]}
    writer = gguf.GGUFWriter(path, kind.architecture)
    writer.add_name(f"tiny {path.stem}")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_block_count(kind.layers)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_head_count(HEADS)
    writer.add_key_length(HEAD)
    writer.add_value_length(HEAD)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(10_000)
    writer.add_rope_dimension_count(HEAD)
    if kind.architecture == "lfm2":
        writer.add_head_count_kv([HEADS * kind.attends(layer) for layer in range(kind.layers)])
        writer.add_shortconv_l_cache(CONVOLUTION)
    else:
        writer.add_head_count_kv(HEADS)
    if kind.architecture == "gemma3":
        writer.add_sliding_window(WINDOW)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(tokens.index("<|im_start|>"))
    writer.add_eos_token_id(tokens.index("<|im_end|>"))
    writer.add_add_bos_token(False)
    writer.add_chat_template(TEMPLATE)
    for name, values in all_weights(kind, tokens).items():
        writer.add_tensor(f"{name}.weight", values)
    finish(writer)


def write_adapter(path):
    """A LoRA on the plain model's keys and values, so that what it caches belongs to it alone."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, float(ADAPTER_RANK))
    for layer in range(KINDS["plain"].layers):
        for part in ("attn_k", "attn_v"):
            name = f"blk.{layer}.{part}.weight"
            writer.add_tensor(f"{name}.lora_a", matrix(f"{path.stem} {name} a", ADAPTER_RANK, WIDTH))
            writer.add_tensor(f"{name}.lora_b", matrix(f"{path.stem} {name} b", WIDTH, ADAPTER_RANK))
    finish(writer)


def write_safetensors(path, weights):
    index, data = {}, b""
    for name, values in weights.items():
        index[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": [len(data), len(data) + values.nbytes]}
        data += values.tobytes()
    header = json.dumps(index).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)


def write_mlx(folder, kind, tokenizer):
    names = MLX_NAMES | MLX_RENAMED[kind.architecture]
    tokens, weights = tokens_of(tokenizer), {}
    for name, values in all_weights(kind, tokens).items():
        layer, part = re.fullmatch(r"(blk\.\d+\.)?(.+)", name).groups("")
        if part == "shortconv.conv":
            values = values[:, :, None]
        if kind.architecture == "gemma3" and part.endswith("norm"):
            values = values - 1  # mlx-lm adds one to Gemma's norms; a GGUF file holds the sum.
        weights[f"{layer.replace('blk', 'model.layers')}{names[part]}.weight"] = values
    config = {
        "model_type": kind.mlx_type,
        "hidden_size": WIDTH,
        "num_hidden_layers": kind.layers,
        "intermediate_size": FEED_FORWARD,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS,
        "head_dim": HEAD,
        "rms_norm_eps": 1e-5,
        "vocab_size": VOCABULARY,
        "max_position_embeddings": CONTEXT,
        "tie_word_embeddings": False,
        "eos_token_id": tokens.index("<|im_end|>"),
        **MLX_SETTINGS[kind.architecture],
    }
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "chat_template": TEMPLATE}
    folder.mkdir(exist_ok=True)
    write_safetensors(folder / "model.safetensors", weights)
    for name, content in {"config": config, "tokenizer": tokenizer, "tokenizer_config": settings}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = small_tokenizer()
    for name, kind in KINDS.items():
        write_gguf(folder / f"{name}.gguf", kind, tokenizer)
        if kind.mlx_type:
            write_mlx(folder / name, kind, tokenizer)
    for name in ADAPTERS:
        write_adapter(folder / f"{name}.gguf")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
