"""Converts a SmolLM2 checkpoint from safetensors to GGUF, one tensor at a time."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub.utils.tqdm import tqdm
from numpy.typing import NDArray

FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
_Kind = gguf.GGMLQuantizationType
_SMALL_WIDTH = 1024  # a narrower model is ruined by four bits, and is quick enough with eight


def convert(paths: Mapping[str, Path], target: Path) -> None:
    """Write the model whose FILES are at `paths` to `target`, with a progress bar on stderr."""
    config = json.loads(paths["config.json"].read_bytes())
    tokenizer = json.loads(paths["tokenizer.json"].read_bytes())
    tokenizer_config = json.loads(paths["tokenizer_config.json"].read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    _describe_network(writer, config)
    _describe_tokenizer(writer, config, tokenizer, tokenizer_config["chat_template"])
    tensors = dict(_read_tensors(paths["model.safetensors"], config["num_hidden_layers"]))
    kinds = {name: _quantisation(name, tensor, config) for name, tensor in tensors.items()}
    for name, tensor in tensors.items():
        shape = gguf.quant_shape_to_byte_shape(tensor.shape, kinds[name])
        writer.add_tensor_info(name, shape, np.dtype(np.uint8), int(np.prod(shape)), kinds[name])
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name in tqdm(tensors, desc="Converting to GGUF", unit="tensor"):  # type: ignore[no-untyped-call]
            writer.write_tensor_data(gguf.quantize(_weights(name, tensors[name], config), kinds[name]))
    finally:
        writer.close()


def _describe_network(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _describe_tokenizer(
    writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any], template: str
) -> None:
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)


def _read_tensors(path: Path, layers: int) -> Iterator[tuple[str, NDArray[np.uint16]]]:
    """Each tensor under its GGUF name, as a view of the file's bfloat16 bits."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    data = np.memmap(path, mode="r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    header.pop("__metadata__", None)
    for key, entry in header.items():
        name = names.get_name(key, try_suffixes=(".weight",))
        if name is None or entry["dtype"] != "BF16":
            raise ValueError(f"{key} ({entry['dtype']}) is not a bfloat16 tensor of a Llama model")
        first, last = entry["data_offsets"]
        yield name, data[start + first : start + last].view(np.uint16).reshape(entry["shape"])


def _quantisation(name: str, tensor: NDArray[np.uint16], config: dict[str, Any]) -> _Kind:
    if tensor.ndim == 1:
        return _Kind.F32
    return _Kind.Q8_0 if name == "token_embd.weight" or config["hidden_size"] < _SMALL_WIDTH else _Kind.Q4_0


def _weights(name: str, bits: NDArray[np.uint16], config: dict[str, Any]) -> NDArray[np.float32]:
    weights = (np.asarray(bits, np.uint32) << 16).view(np.float32)
    if name.endswith(("attn_q.weight", "attn_k.weight")):
        # The checkpoint keeps the two halves of a head's rotary pairs apart; llama.cpp interleaves them.
        half = config["hidden_size"] // config["num_attention_heads"] // 2
        return weights.reshape(-1, 2, half, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
    return weights
