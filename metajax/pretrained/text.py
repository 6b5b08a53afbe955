"""Reads a text encoder of the BERT family, as transformers or sentence-transformers saved it."""

import functools
from typing import Any

from metajax.data.tokens import Tokenizing
from metajax.models.bert import Bert, BertShape
from metajax.pretrained.files import ModelFiles
from metajax.pretrained.tensors import filled

TYPES = ("bert", "distilbert", "roberta", "xlm-roberta", "mpnet")

_RENAMES = (
    (r"^(bert|distilbert|roberta|mpnet)\.", ""),
    (r"^embeddings\.(word|position)_embeddings", r"\1s"),
    (r"^embeddings\.token_type_embeddings", "types"),
    (r"^embeddings\.LayerNorm", "norm"),
    (r"^encoder\.relative_attention_bias", "distances"),
    (r"^(encoder|transformer)\.layer\.", "layers."),
    (r"attention\.(output\.)?LayerNorm|sa_layer_norm", "attention_norm"),
    (r"output\.LayerNorm|output_layer_norm", "forward_norm"),
    (r"attention\.(output\.dense|out_lin|attn\.o)", "attention.out"),
    (r"self\.query|q_lin|attn\.q", "query"),
    (r"self\.key|k_lin|attn\.k", "key"),
    (r"self\.value|v_lin|attn\.v", "value"),
    (r"intermediate\.dense|ffn\.lin1", "forward.up"),
    (r"output\.dense|ffn\.lin2", "forward.down"),
)
_DISTILBERT_NAMES = {
    "dim": "hidden_size",
    "hidden_dim": "intermediate_size",
    "n_heads": "num_attention_heads",
    "n_layers": "num_hidden_layers",
    "activation": "hidden_act",
    "dropout": "hidden_dropout_prob",
}
_POOLINGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "first"}


def read(files: ModelFiles, config: dict[str, Any]) -> tuple[Bert, Tokenizing]:
    kind, config = config["model_type"], {_DISTILBERT_NAMES.get(k, k): v for k, v in config.items()}
    for key, usual in {"hidden_act": "gelu", "position_embedding_type": "absolute"}.items():
        if config.get(key, usual) != usual:
            raise files.unsupported(f"the {key} {config[key]!r}")
    shape = BertShape(
        vocabulary=config["vocab_size"],
        positions=config["max_position_embeddings"],
        width=config["hidden_size"],
        hidden=config["intermediate_size"],
        heads=config["num_attention_heads"],
        depth=config["num_hidden_layers"],
        epsilon=config.get("layer_norm_eps", BertShape.epsilon),
        dropout=config.get("hidden_dropout_prob", BertShape.dropout),
        first_position=0 if kind in ("bert", "distilbert") else config.get("pad_token_id", 1) + 1,
        token_types=0 if kind in ("distilbert", "mpnet") else config.get("type_vocab_size", 2),
        distance_buckets=config["relative_attention_num_buckets"] if kind == "mpnet" else 0,
        **_pooling(files),
    )
    own = files.settings("sentence_bert_config.json", required=False) or {}
    tokenizing = Tokenizing(
        files.require("tokenizer.json").read_text(encoding="utf-8"),
        min(own.get("max_seq_length") or shape.most_tokens, shape.most_tokens),
        own.get("do_lower_case", False),
    )
    return filled(functools.partial(Bert, shape), files, _RENAMES), tokenizing


def _pooling(files: ModelFiles) -> dict[str, Any]:
    """What sentence-transformers does after the last layer. A bare model gets the mean."""
    chosen: dict[str, Any] = {}
    for module in files.settings("modules.json", required=False) or []:
        kind = module["type"].rsplit(".", 1)[-1]
        if kind == "Pooling":
            settings = files.settings(f"{module['path']}/config.json")
            modes = [k for k, is_on in settings.items() if k.startswith("pooling_mode") and is_on]
            if len(modes) != 1 or modes[0] not in _POOLINGS:
                raise files.unsupported(" and ".join(modes))
            chosen["pooling"] = _POOLINGS[modes[0]]
        elif kind == "Normalize":
            chosen["unit_length"] = True
        elif kind != "Transformer":
            raise files.unsupported(f"a {kind} module")
    return chosen
