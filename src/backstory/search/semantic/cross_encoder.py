"""A BERT cross-encoder, which reads a query and a passage together and says how well they fit.

It runs on NumPy from the weights as they are published. The usual libraries need PyTorch, or an
ONNX export that many of these models lack, and a search reads only a few short passages.
"""

import json
from pathlib import Path
from typing import Any

import numpy
from safetensors.numpy import load_file
from tokenizers import Tokenizer

WEIGHTS_FILE = "model.safetensors"
_TOKENS_AT_MOST = 160


class CrossEncoder:
    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        kind = (config.get("architectures"), config.get("hidden_act"))
        if kind != (["BertForSequenceClassification"], "gelu"):
            raise ValueError("it is not a BERT cross-encoder")
        self._layers, self._heads = config["num_hidden_layers"], config["num_attention_heads"]
        self._epsilon = config["layer_norm_eps"]
        self._weights = {
            name.removeprefix("bert."): values.astype("float32", copy=False)
            for name, values in load_file(folder / WEIGHTS_FILE).items()
        }
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_TOKENS_AT_MOST)

    def logit(self, query: str, passage: str) -> float:
        pair, table = self._tokenizer.encode(query, passage), self._weights
        states = self._normalised(
            table["embeddings.word_embeddings.weight"][pair.ids]
            + table["embeddings.token_type_embeddings.weight"][pair.type_ids]
            + table["embeddings.position_embeddings.weight"][: len(pair.ids)],
            "embeddings",
        )
        for number in range(self._layers):
            # Only the first token's state is read at the end.
            wanted = states[:1] if number == self._layers - 1 else states
            states = self._layer(wanted, states, f"encoder.layer.{number}")
        pooled = numpy.tanh(self._linear(states[0], "pooler.dense"))
        return float(self._linear(pooled, "classifier")[-1])

    def _layer(self, wanted: Any, states: Any, name: str) -> Any:
        queries, keys, values = (
            self._linear(given, f"{name}.attention.self.{part}")
            .reshape(len(given), self._heads, -1)
            .swapaxes(0, 1)
            for part, given in (("query", wanted), ("key", states), ("value", states))
        )
        scores = queries @ keys.swapaxes(1, 2) / queries.shape[-1] ** 0.5
        shares = numpy.exp(scores - scores.max(-1, keepdims=True))
        mixed = (shares @ values / shares.sum(-1, keepdims=True)).swapaxes(0, 1)
        attended = self._added(wanted, mixed.reshape(wanted.shape), f"{name}.attention.output")
        wide = self._linear(attended, f"{name}.intermediate.dense")
        # GELU in its tanh form, since NumPy has no error function.
        wide *= 0.5 + 0.5 * numpy.tanh(wide * (0.7978846 + 0.0356774 * wide * wide))
        return self._added(attended, wide, f"{name}.output")

    def _added(self, states: Any, change: Any, name: str) -> Any:
        return self._normalised(states + self._linear(change, f"{name}.dense"), name)

    def _linear(self, given: Any, name: str) -> Any:
        return given @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _normalised(self, given: Any, name: str) -> Any:
        centred = given - given.mean(-1, keepdims=True)
        spread = numpy.sqrt((centred * centred).mean(-1, keepdims=True) + self._epsilon)
        scale, shift = (self._weights[f"{name}.LayerNorm.{one}"] for one in ("weight", "bias"))
        return centred / spread * scale + shift
