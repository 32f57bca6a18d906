"""An exported model, serving any number of requests in one call."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._base import _checks
from .._base._arrays import Ints
from .._base._locks import holding
from .._search._step import Beams
from ._folder import read_manifest
from ._network import Matrix, Network, Rows
from ._prefix_cache import CachedPrefix, PrefixCache
from ._requests import Request, check_length, make_requests
from ._whisper import prompt_from_folder

# Of prompts or sources in one pass. More would push the activations out of the cache.
_MAX_TOKENS = 256
# A batcher's other requests wait while a prompt is read, so a longer one is read in pieces.
_MAX_AT_ONCE = 512
_FEWER_ROWS = "; lower k, or draw from a Sampler with max_rows"

Item = TypeVar("Item")


class StepRows(NamedTuple):
    """A request's next rows. Without parents it starts from its prompt."""

    request: Request
    parents: Ints | None = None
    last: Ints | None = None

    @property
    def rows(self) -> int:
        return 1 if self.last is None else len(self.last)


class Model:
    """What `load` returns: an `Engine` for a `Batcher`, and a model for `model_step`.

    Threads may share it, and their calls take turns.

    Attributes:
        eos: The end tokens of the checkpoint's generation config, to pass to a search.
        start_tokens: What an encoder-decoder model's decoder reads first, unless told otherwise.
            Where Whisper detects the language, a second start token stands in for it.
        manifest: All that the folder says about the model.
    """

    def __init__(self, folder: Path, threads: int, prefix_cache_bytes: int) -> None:
        self.manifest = read_manifest(folder)
        self.eos = self.manifest.eos
        self.start_tokens = self.manifest.start_tokens
        self._whisper = None
        if self.manifest.architecture == "whisper":
            self._whisper = prompt_from_folder(folder, self.start_tokens, self.manifest.vocab_size)
            self.start_tokens = list(self._whisper.tokens)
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
        request, *others = make_requests(self.manifest, self.start_tokens, **named)
        if others:
            raise ValueError(f"a request is one input, not {1 + len(others)}")
        check_length(self.manifest, request, max_length)
        return request

    def step(self, requests: Sequence[Request], beams: Sequence[Beams]) -> list[Any]:
        """Return the logits of each request's rows, or `...` while it has much prompt to read."""
        steps = {
            request: StepRows(request, rows.parents, rows.last) if rows.depth else StepRows(request)
            for request, rows in zip(requests, beams, strict=True)
        }
        for request in self._read_ahead([each for each in requests if _may_be_far_behind(each)]):
            del steps[request]
        outputs = {}
        if steps:
            logits = self.grow(list(steps.values()))
            bounds = pairwise(accumulate((each.rows for each in steps.values()), initial=0))
            outputs = {each: logits[a:b] for each, (a, b) in zip(steps, bounds, strict=True)}
        return [outputs.get(request, ...) for request in requests]

    def release(self, request: Request) -> None:
        request.rows = request.encoded = request.read = None

    def grow(self, steps: list[StepRows], order: Ints | None = None) -> Matrix:
        """Return the logits of all the new rows, one request after another or else in `order`.

        If it raises, each request has the rows that it had.
        """
        rows = sum(each.rows for each in steps)
        _checks.check_memory(f"a step of {rows:,} rows", rows * self._row_bytes, _FEWER_ROWS)
        return self._in_turn(self._grow, steps, order)

    def _in_turn(self, work: Callable[..., Item], *arguments: Any) -> Item:
        with holding(self._network.lock):
            try:
                return work(*arguments)
            except BaseException:
                self._prefixes.clear()  # some of its slots may not have been filled
                raise

    def _read_ahead(self, requests: list[Request]) -> list[Request]:
        """Return those that are too far behind to start, and read a piece of the oldest one."""

        def read() -> list[Request]:
            behind = [r for r in requests if len(r.prompt) - self._known(r).length > _MAX_AT_ONCE]
            for request in behind[:1]:
                parts: list[Rows] = []
                piece = self._read_on(request, _MAX_TOKENS, parts)
                self._network.decode(parts, None)
                self._prefixes.trim()
                request.read = piece
            return behind

        return self._in_turn(read) if requests else []

    def _grow(self, steps: list[StepRows], order: Ints | None) -> Matrix:
        self._encode([each.request for each in steps if each.request.encoded is None])
        self._detect_languages([each.request for each in steps if each.request.rows is None])
        prompts: list[Rows] = []
        newest: list[Rows] = []
        for request, parents, last in steps:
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
        for step, rows in zip(steps, newest, strict=True):
            step.request.rows = rows.slots
        return logits

    def _encode(self, requests: list[Request]) -> None:
        sources = [(each, each.source) for each in requests if each.source is not None]
        sizes = [len(source) if source.ndim == 1 else _MAX_TOKENS for _, source in sources]
        for group in filter(None, _packed(sources, sizes)):
            encoded = self._network.encode([source for _, source in group])
            for (request, _), slots in zip(group, encoded, strict=True):
                request.encoded = slots

    def _detect_languages(self, requests: list[Request]) -> None:
        if not (whisper := self._whisper):
            return
        if undecided := [each for each in requests if len(whisper.open_places(each.prompt))]:
            start = np.array(whisper.tokens[:1])
            rows = [Rows(self._no_slots.chain(1), start, each.encoded) for each in undecided]
            logits = self._network.decode(rows, slice(None))
            for request, row in zip(undecided, logits, strict=True):
                request.prompt = whisper.completed(request.prompt, row)

    def _start(self, request: Request, prompts: list[Rows]) -> Rows:
        """Add what is new of the prompt to `prompts`, and return the row of its last token."""
        end = self._read_on(request, len(request.prompt), prompts).end
        return Rows(end.chain(1), request.prompt[-1:], request.encoded)

    def _read_on(self, request: Request, most: int, prompts: list[Rows]) -> CachedPrefix:
        """Add to `prompts` up to `most` unread tokens of the prompt, but never its last."""
        known = self._known(request)
        tokens = request.prompt[:-1][: known.length + most]
        new = known.end.chain(len(tokens) - known.length)
        rows = Rows(new, tokens[known.length :], request.encoded)
        for begin in range(0, len(new), _MAX_TOKENS):
            prompts.append(rows.part(begin, min(begin + _MAX_TOKENS, len(new))))
        end = new.slice(len(new) - 1, len(new)) if len(new) else known.end
        if request.source is None and len(tokens):
            self._prefixes.add(tokens, end)
        return CachedPrefix(len(tokens), end)

    def _known(self, request: Request) -> CachedPrefix:
        if request.source is not None:  # the decoder's keys depend on it
            return CachedPrefix(0, self._no_slots)
        kept = self._prefixes.longest_prefix(request.prompt[:-1])
        return request.read if request.read and request.read.length > kept.length else kept


def _may_be_far_behind(request: Request) -> bool:
    return request.rows is None and request.source is None and len(request.prompt) > _MAX_AT_ONCE


def _packed(items: list[Item], sizes: list[int]) -> Iterator[list[Item]]:
    """Yield runs of items for one pass each. There is always a last one, even if it is empty."""
    run: list[Item] = []
    tokens = 0
    for item, size in zip(items, sizes, strict=True):
        if run and tokens + size > _MAX_TOKENS:
            yield run
            run, tokens = [], 0
        run.append(item)
        tokens += size
    yield run
