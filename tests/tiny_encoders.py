"""Tiny encoders with random weights, in the files that their libraries save."""

import json

import numpy as np
from safetensors.numpy import save_file

TEXT, IMAGES = "sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small"
WIDTH, LETTERS = 24, "abcdefghijklmnopqrstuvwxyz"
TOPICS = ["alarm", "bill", "card", "music", "rain", "taxi", "pizza", "hotel", "mail", "news"]
FILLERS = ["please", "my", "the", "now", "today", "about", "check", "a"]


def write_all(root):
    bert(root / TEXT)
    dinov2(root / IMAGES)
    return root


def _write(folder, layers, others, **documents):
    rng, tensors = np.random.default_rng(0), {}
    for name, shape in layers.items():
        is_norm = len(shape) == 1
        tensors[f"{name}.weight"] = (
            is_norm + rng.standard_normal(shape) / np.prod(shape[1:] or 50) ** 0.5
        )
        tensors[f"{name}.bias"] = 0.02 * rng.standard_normal(shape[0])
    tensors |= {name: size * rng.standard_normal(shape) for name, (size, shape) in others.items()}
    folder.mkdir(parents=True)
    save_file({k: v.astype(np.float32) for k, v in tensors.items()}, folder / "model.safetensors")
    for name, document in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(document))


def bert(folder, depth=2):
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    words = list(
        dict.fromkeys([*special, *TOPICS, *FILLERS, *LETTERS, *(f"##{c}" for c in LETTERS)])
    )
    square, wide = (WIDTH, WIDTH), 2 * WIDTH
    parts = {f"attention.self.{name}": square for name in ("query", "key", "value")}
    parts |= {"attention.output.dense": square, "attention.output.LayerNorm": (WIDTH,)}
    parts |= {"intermediate.dense": (wide, WIDTH), "output.dense": (WIDTH, wide)}
    parts |= {"output.LayerNorm": (WIDTH,)}
    layers = {f"encoder.layer.{i}.{name}": s for i in range(depth) for name, s in parts.items()}
    tables = {"word": (1, len(words)), "position": (0.1, 64), "token_type": (0.1, 2)}
    config = {"model_type": "bert", "vocab_size": len(words), "max_position_embeddings": 64}
    config |= {"hidden_size": WIDTH, "intermediate_size": wide}
    config |= {"num_attention_heads": 2, "num_hidden_layers": depth}
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    model |= {"max_input_chars_per_word": 100, "vocab": {w: i for i, w in enumerate(words)}}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
        "model": model,
    }
    _write(
        folder,
        layers | {"embeddings.LayerNorm": (WIDTH,)},
        {f"embeddings.{k}_embeddings.weight": (s, (n, WIDTH)) for k, (s, n) in tables.items()},
        config=config,
        tokenizer=tokenizer,
    )


def dinov2(folder):
    square, layer = (WIDTH, WIDTH), "encoder.layer.0"
    parts = {f"attention.attention.{name}": square for name in ("query", "key", "value")}
    parts |= {"attention.output.dense": square, "mlp.fc1": square, "mlp.fc2": square}
    layers = {
        f"{layer}.{name}": s
        for name, s in (parts | dict.fromkeys(["norm1", "norm2"], (WIDTH,))).items()
    }
    layers |= {"embeddings.patch_embeddings.projection": (WIDTH, 3, 4, 4), "layernorm": (WIDTH,)}
    others = {f"{layer}.layer_scale{n}.lambda1": (1, (WIDTH,)) for n in (1, 2)}
    others |= {"embeddings.cls_token": (0.1, (1, 1, WIDTH))}
    others |= {"embeddings.position_embeddings": (0.1, (1, 26, WIDTH))}
    config = {"model_type": "dinov2", "hidden_act": "gelu", "hidden_size": WIDTH, "mlp_ratio": 1}
    config |= {"patch_size": 4, "image_size": 20, "layer_norm_eps": 1e-6}
    config |= {"num_attention_heads": 2, "num_hidden_layers": 1}
    inputs = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3, "resample": 3}
    inputs |= {"crop_size": {"height": 16}, "size": {"shortest_edge": 18}}
    _write(folder, layers, others, config=config, preprocessor_config=inputs)
