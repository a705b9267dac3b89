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
_MAX_TOKENS = 160


class CrossEncoder:
    """A model loaded from a folder. In its methods, `name` is a prefix of names of weights."""

    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        kind = (config.get("architectures"), config.get("hidden_act"))
        if kind != (["BertForSequenceClassification"], "gelu"):
            raise ValueError("it is not a BERT cross-encoder")
        self._layer_count = config["num_hidden_layers"]
        self._head_count = config["num_attention_heads"]
        self._epsilon = config["layer_norm_eps"]
        self._weights = {
            name.removeprefix("bert."): values.astype("float32", copy=False)
            for name, values in load_file(folder / WEIGHTS_FILE).items()
        }
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)

    def logit(self, query: str, passage: str) -> float:
        """Return the model's raw score for how well the passage answers the query."""
        tokens = self._tokenizer.encode(query, passage)
        embeddings = (
            self._weights["embeddings.word_embeddings.weight"][tokens.ids]
            + self._weights["embeddings.token_type_embeddings.weight"][tokens.type_ids]
            + self._weights["embeddings.position_embeddings.weight"][: len(tokens.ids)]
        )
        states = self._apply_layer_norm(embeddings, "embeddings")
        for number in range(self._layer_count):
            # Only the first token's state is read at the end.
            targets = states[:1] if number == self._layer_count - 1 else states
            states = self._run_layer(targets, states, f"encoder.layer.{number}")
        pooled = numpy.tanh(self._apply_linear(states[0], "pooler.dense"))
        return float(self._apply_linear(pooled, "classifier")[-1])

    def _run_layer(self, targets: Any, states: Any, name: str) -> Any:
        """Run one transformer layer for the `targets` tokens, which attend to all of `states`."""

        def project_heads(inputs: Any, part: str) -> Any:
            projected = self._apply_linear(inputs, f"{name}.attention.self.{part}")
            return projected.reshape(len(inputs), self._head_count, -1).swapaxes(0, 1)

        queries = project_heads(targets, "query")
        keys = project_heads(states, "key")
        values = project_heads(states, "value")
        scores = queries @ keys.swapaxes(1, 2) / queries.shape[-1] ** 0.5
        attention = numpy.exp(scores - scores.max(-1, keepdims=True))
        mixed = (attention @ values / attention.sum(-1, keepdims=True)).swapaxes(0, 1)
        mixed = mixed.reshape(targets.shape)
        attended = self._add_and_normalize(targets, mixed, f"{name}.attention.output")
        hidden = self._apply_linear(attended, f"{name}.intermediate.dense")
        # GELU in its tanh form, since NumPy has no error function.
        hidden *= 0.5 + 0.5 * numpy.tanh(hidden * (0.7978846 + 0.0356774 * hidden * hidden))
        return self._add_and_normalize(attended, hidden, f"{name}.output")

    def _add_and_normalize(self, residual: Any, inputs: Any, name: str) -> Any:
        """Pass `inputs` through a dense layer, add `residual`, and apply layer normalization."""
        return self._apply_layer_norm(residual + self._apply_linear(inputs, f"{name}.dense"), name)

    def _apply_linear(self, inputs: Any, name: str) -> Any:
        """Multiply the inputs by the named layer's weights, and add its bias."""
        return inputs @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _apply_layer_norm(self, inputs: Any, name: str) -> Any:
        """Normalize each vector to mean 0 and variance 1, then apply the layer's scale and bias."""
        centred = inputs - inputs.mean(-1, keepdims=True)
        deviation = numpy.sqrt((centred * centred).mean(-1, keepdims=True) + self._epsilon)
        scale = self._weights[f"{name}.LayerNorm.weight"]
        return centred / deviation * scale + self._weights[f"{name}.LayerNorm.bias"]
