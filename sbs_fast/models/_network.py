"""An exported model's forward pass: the stages of its graph, with our attention between them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _core, _model
from .._base._arrays import Ints
from . import _folder
from ._runtime import open_graph
from ._session_locks import lock_for

Matrix: TypeAlias = NDArray[np.float32]

_OUTPUTS = ["next_hidden", "projected"]
_NOTHING = np.zeros((0, 0), np.float32)


class Rows(NamedTuple):
    """Tokens for the decoder to read into their slots, with the encoded source that they read."""

    slots: _model.KvSlots
    tokens: Ints
    source: _model.KvSlots | None

    def part(self, begin: int, end: int) -> "Rows":
        return Rows(self.slots.slice(begin, end), self.tokens[begin:end], self.source)


class Network:
    """For the thread that holds its `lock`.

    Attributes:
        attentions: By the manifest's names. Each holds the slots of its own keys and values.
    """

    def __init__(self, folder: Path, manifest: _folder.Manifest, threads: int) -> None:
        self._session = open_graph(folder, manifest.int8, threads)
        self.lock = lock_for(self._session)
        with np.load(folder / _folder.TABLES) as tables:
            self._tables: dict[str, NDArray[Any]] = dict(tables)
        self._tables.setdefault("encoder_tokens", self._tables["decoder_tokens"])
        # These products take six rows at a time, and a last four or five take longer than six.
        self._tile = 6 if manifest.int8 and "avx512" in _core.instruction_sets() else 1
        self._shapes = manifest.attentions
        self._takes_features = manifest.features is not None
        self.attentions = {
            name: _model.Attention(
                **vars(shape),
                frequencies=self._tables.get(f"{name}_frequencies", _NOTHING).ravel().tolist(),
                bias=self._tables.get(f"{name}_bias", _NOTHING).ravel().tolist(),
                kv_bfloat16=manifest.int8 and name != "encoder",
                threads=threads,
            )
            for name, shape in self._shapes.items()
        }
        layers = {name: len(shape.scales) for name, shape in self._shapes.items()}
        decoder_stages = 1 + layers["decoder"] + layers.get("cross", 0)
        self._decoder_stages = list(map(np.array, range(decoder_stages)))
        self._encoder_stages = [
            np.array(decoder_stages + i) for i in range(1 + layers.get("encoder", -1))
        ]

    def encode(self, sources: list[NDArray[Any]]) -> list[_model.KvSlots]:
        """Return the slots of each source's keys and values for cross-attention."""
        own, cross = self.attentions["encoder"], self.attentions["cross"]
        stages = iter(self._encoder_stages)
        if self._takes_features:
            [features] = sources
            hidden, projected = self._run(stages, features)
            lengths = [len(hidden)]
        else:
            lengths = list(map(len, sources))
            positions = np.concatenate(list(map(np.arange, lengths)))
            embedded = self._embed("encoder", np.concatenate(sources), positions)
            hidden, projected = self._run(stages, embedded)
        slots = [own.no_slots().chain(length) for length in lengths]
        plan, keys_start = own.plan(slots, slots), self._query_width("encoder")
        for layer in range(len(self._encoder_stages) - 1):
            own.store(layer, plan, projected, keys_start)
            hidden, projected = self._run(stages, hidden, own.attend(layer, plan, projected))

        slots = [cross.no_slots().chain(length) for length in lengths]
        plan, layers = cross.plan(slots, slots), len(self._shapes["cross"].scales)
        for layer in range(layers):
            cross.store(layer, plan, projected, layer * projected.shape[1] // layers)
        return slots

    def decode(self, parts: list[Rows], wanted: slice | Ints | None) -> Matrix:
        """Fill the rows' slots, and return the logits of the `wanted` among them."""
        own, cross = self.attentions["decoder"], self.attentions.get("cross")
        slots = [part.slots for part in parts]
        plan, keys_start = own.plan(slots), self._query_width("decoder")
        if cross:
            cross_plan = cross.plan(slots, [part.source for part in parts if part.source])
        stages = iter(self._decoder_stages)
        tokens = np.concatenate([part.tokens for part in parts])
        embedded = self._embed("decoder", tokens, plan.positions())
        hidden, projected = self._run(stages, self._in_whole_tiles(embedded))
        last = len(self._shapes["decoder"].scales) - 1
        for layer in range(last + 1):
            own.store(layer, plan, projected, keys_start)
            attended = own.attend(layer, plan, projected)
            if cross:
                hidden, projected = self._run(stages, hidden, attended)
                attended = cross.attend(layer, cross_plan, projected)
            if layer < last:
                hidden, projected = self._run(stages, hidden, attended)
        if wanted is None:
            return _NOTHING
        hidden, attended = hidden[: len(tokens)][wanted], attended[: len(tokens)][wanted]
        return self._run(stages, *map(self._in_whole_tiles, (hidden, attended)))[1][: len(hidden)]

    def _in_whole_tiles(self, rows: Matrix) -> Matrix:
        missing = -len(rows) % self._tile
        if len(rows) < self._tile or missing not in (1, 2):
            return rows
        return np.concatenate([rows, np.zeros((missing, rows.shape[1]), np.float32)])

    def _run(
        self, stages: Iterator[Ints], hidden: Matrix, attended: Matrix = _NOTHING
    ) -> list[Matrix]:
        feed = {"stage": next(stages), "hidden": hidden, "attended": attended}
        outputs: list[Matrix] = self._session.run(_OUTPUTS, feed)
        return outputs

    def _embed(self, stack: str, tokens: Ints, positions: Ints) -> Matrix:
        embedded = self._tables[f"{stack}_tokens"][tokens].astype(np.float32, copy=False)
        if (table := self._tables.get(f"{stack}_positions")) is not None:
            embedded += table[positions]
        return embedded

    def _query_width(self, name: str) -> int:
        return self._shapes[name].query_heads * self._shapes[name].head_size
