"""An exported model, serving any number of requests in one call."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ... import _checks, _core
from ..._arrays import Ints
from ..._beams import Beams
from ..._locks import holding
from ._folder import read_manifest
from ._network import Matrix, Network, Rows
from ._prefix_cache import PrefixCache
from ._requests import Request, check_length, make_requests

# Of prompts or sources in one pass. More would push the activations out of the cache.
_MOST_TOKENS = 256
_FEWER_ROWS = "; lower k, or draw from a Sampler with max_rows"

Item = TypeVar("Item")


class Growth(NamedTuple):
    """A request's next rows. Without parents it starts from its prompt."""

    request: Request
    parents: Ints | None = None
    last: Ints | None = None


class Model:
    """What `load` returns: an `Engine` for a `Batcher`, and a model for `model_step`.

    Threads may share it, and their calls take turns.

    Attributes:
        eos: The end tokens of the checkpoint's generation config, to pass to a search.
        start_tokens: What an encoder-decoder model's decoder reads first, unless told otherwise.
        manifest: All that the folder says about the model.
    """

    def __init__(self, folder: Path, threads: int, prefix_cache_bytes: int) -> None:
        self.manifest = read_manifest(folder)
        self.eos = self.manifest.eos
        self.start_tokens = self.manifest.start_tokens
        self._network = Network(folder, self.manifest, threads)
        decoder = self._network.attentions["decoder"]
        self._row_bytes = 4 * self.manifest.vocab_size + decoder.slot_bytes
        self._no_slots = decoder.no_slots()
        self._prefixes = PrefixCache(self._no_slots, prefix_cache_bytes // decoder.slot_bytes)

    def __repr__(self) -> str:
        return f"Model({self.manifest.architecture}, {'int8' if self.manifest.int8 else 'float32'})"

    @property
    def cache_bytes(self) -> int:
        """The size of the keys and values that running requests and kept prompts hold."""
        attentions = self._network.attentions.values()
        return sum(attention.slots_in_use * attention.slot_bytes for attention in attentions)

    def prepare(self, inputs: Any, max_length: int) -> Request:
        """Check one input: its tokens or features, or a mapping of `model_step`'s arguments."""
        named = inputs if isinstance(inputs, Mapping) else {"input_ids": inputs}
        request, *others = make_requests(self.manifest, **named)
        if others:
            raise ValueError(f"a request is one input, not {1 + len(others)}")
        check_length(self.manifest, request, max_length)
        return request

    def step(self, requests: Sequence[Request], beams: Sequence[Beams]) -> list[Matrix]:
        """Return the logits of each request's rows."""
        logits = self.grow(
            [
                Growth(request, rows.parents, rows.last) if rows.depth else Growth(request)
                for request, rows in zip(requests, beams, strict=True)
            ]
        )
        return [logits[a:b] for a, b in pairwise(accumulate(map(len, beams), initial=0))]

    def release(self, request: Request) -> None:
        request.rows = request.encoded = None

    def grow(self, growths: list[Growth], order: Ints | None = None) -> Matrix:
        """Return the logits of all the new rows, one request after another or else in `order`.

        If it raises, each request has the rows that it had.
        """
        rows = sum(1 if each.last is None else len(each.last) for each in growths)
        _checks.check_memory(f"a step of {rows:,} rows", rows * self._row_bytes, _FEWER_ROWS)
        with holding(self._network.lock):
            try:
                return self._grow(growths, order)
            except BaseException:
                self._prefixes.clear()  # some of its slots may not have been filled
                raise

    def _grow(self, growths: list[Growth], order: Ints | None) -> Matrix:
        self._encode([each.request for each in growths if each.request.encoded is None])
        prompts: list[Rows] = []
        newest: list[Rows] = []
        for request, parents, last in growths:
            if parents is None or last is None or request.rows is None:
                newest.append(self._start(request, prompts))
            else:
                newest.append(Rows(request.rows.children(parents), last, request.encoded))

        *earlier, latest = _packed(prompts, [len(part.tokens) for part in prompts])
        for parts in earlier:
            self._network.decode(parts, None)
        first = sum(len(part.tokens) for part in latest)
        wanted = slice(first, None) if order is None else first + order
        logits = self._network.decode(latest + newest, wanted)
        self._prefixes.trim()
        for growth, rows in zip(growths, newest, strict=True):
            growth.request.rows = rows.slots
        return logits

    def _encode(self, requests: list[Request]) -> None:
        sources = [(each, each.source) for each in requests if each.source is not None]
        sizes = [len(source) if source.ndim == 1 else _MOST_TOKENS for _, source in sources]
        for group in filter(None, _packed(sources, sizes)):
            encoded = self._network.encode([source for _, source in group])
            for (request, _), slots in zip(group, encoded, strict=True):
                request.encoded = slots

    def _start(self, request: Request, prompts: list[Rows]) -> Rows:
        """Add what is new of the prompt to `prompts`, and return the row of its last token."""
        body, source = request.prompt[:-1], request.encoded
        new: _core.Slots
        if source is None:
            end, new = self._prefixes.add(body)
        else:  # the decoder's keys depend on the source
            end = new = self._no_slots.chain(len(body))
        rows = Rows(new, body[len(body) - len(new) :], source)
        for begin in range(0, len(new), _MOST_TOKENS):
            prompts.append(rows.part(begin, min(begin + _MOST_TOKENS, len(new))))
        return Rows(end.chain(1), request.prompt[-1:], source)


def _packed(items: list[Item], sizes: list[int]) -> Iterator[list[Item]]:
    """Yield runs of items for one pass each. There is always a last one, even if it is empty."""
    run: list[Item] = []
    tokens = 0
    for item, size in zip(items, sizes, strict=True):
        if run and tokens + size > _MOST_TOKENS:
            yield run
            run, tokens = [], 0
        run.append(item)
        tokens += size
    yield run
