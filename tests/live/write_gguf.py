"""Converts a SmolLM2 model for llama.cpp: `write_gguf.py FOLDER OUT`. It needs `gguf`."""

import json
import struct
import sys
from pathlib import Path

import gguf
import numpy

folder, out = Path(sys.argv[1]), sys.argv[2]
config = json.loads((folder / "config.json").read_text())
tokenizer = json.loads((folder / "tokenizer.json").read_text())
heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

writer = gguf.GGUFWriter(out, "llama")
writer.add_block_count(config["num_hidden_layers"])
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads["q_proj"])
writer.add_head_count_kv(heads["k_proj"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
writer.add_rope_freq_base(config["rope_theta"])

vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
tokens = sorted(vocabulary, key=vocabulary.get)
special = {token["content"] for token in tokenizer["added_tokens"]}
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(tokens)
writer.add_token_types(
    [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
)
writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
writer.add_bos_token_id(config["bos_token_id"])
writer.add_eos_token_id(config["eos_token_id"])
writer.add_add_bos_token(False)

data = (folder / "model.safetensors").read_bytes()
start = 8 + struct.unpack("<Q", data[:8])[0]
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, entry in json.loads(data[8:start]).items():
    if name == "__metadata__":
        continue
    assert entry["dtype"] == "BF16"
    begin, end = (start + offset for offset in entry["data_offsets"])
    widened = numpy.frombuffer(data[begin:end], "<u2").astype("<u4") << 16
    tensor = widened.view("<f4").reshape(entry["shape"])
    if count := heads.get(name.split(".")[-2]):
        # llama.cpp rotates neighbouring pairs, where the checkpoint pairs the halves of a head.
        tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
    kind = gguf.GGMLQuantizationType.Q8_0 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
    target = names.get_name(name, try_suffixes=[".weight"])
    writer.add_tensor(target, gguf.quantize(tensor, kind), raw_dtype=kind)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
