"""A loaded model, serving any number of requests in one call."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeVar
from weakref import WeakSet

import numpy as np

from .._base import _checks
from .._base._arrays import Ints
from .._base._locks import holding
from .._search._step import Beams
from ._network import NO_ROWS, PASS_ROWS, Matrix, Network, Rows
from ._prefix_cache import CachedPrefix, PrefixCache
from ._prompts import check_vocabulary
from ._requests import Request, check_length, make_requests
from ._whisper import WhisperPrompt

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
        generation_config: The checkpoint's, for you to apply. It is None for a folder of version 1.
        manifest: The model's architecture, sizes and limits.
    """

    def __init__(
        self,
        network: Network,
        prefix_cache_bytes: int,
        generation_config: dict[str, Any] | None,
        whisper: WhisperPrompt | None,
        read_companions: Callable[[], dict[str, bytes]],
    ) -> None:
        self._network, self._whisper = network, whisper
        self.manifest = network.manifest
        self.eos = self.manifest.eos
        self.start_tokens = list(whisper.tokens) if whisper else self.manifest.start_tokens
        self.generation_config = generation_config
        self._read_companions = read_companions
        slot_bytes = self._network.core.slot_bytes
        self._row_bytes = 4 * self.manifest.vocab_size + slot_bytes
        self._no_slots = self._network.core.no_slots()
        self._prefixes = PrefixCache(self._no_slots, prefix_cache_bytes // slot_bytes)
        self._started: WeakSet[Request] = WeakSet()  # and not yet released

    def __repr__(self) -> str:
        return f"Model({self.manifest.architecture}, {'int8' if self.manifest.int8 else 'float'})"

    @property
    def cache_bytes(self) -> int:
        """The size of the keys and values that running requests and kept prompts hold."""
        return self._network.core.cache_bytes

    def companion_files(self) -> dict[str, bytes]:
        """Read the config and the tokenizer's files, by name, as an exported folder has them."""
        return self._read_companions()

    def prepare(self, inputs: Any, max_length: int) -> Request:
        """Check one input: its tokens or features, or a mapping of `model_step`'s arguments."""
        named = inputs if isinstance(inputs, Mapping) else {"input_ids": inputs}
        request, *others = make_requests(self.manifest, self.start_tokens, **named)
        if others:
            raise ValueError(f"a request is one input, not {1 + len(others)}")
        check_length(self.manifest, request, max_length)
        return request

    def unread(self, request: Request) -> int:
        """Return how many tokens of its source and prompt a request's first step would read."""
        with holding(self._network.lock):
            return request.unread_source + len(request.prompt) - self._known(request).length

    def prefill(self, request: Request, tokens: int) -> None:
        """Read about so many of those tokens ahead of that step."""
        self._in_turn(self._prefill, request, tokens)

    def step(self, requests: Sequence[Request], beams: Sequence[Beams]) -> list[Matrix]:
        """Return the logits of each request's rows."""
        steps = [
            StepRows(request, rows.parents, rows.last) if rows.depth else StepRows(request)
            for request, rows in zip(requests, beams, strict=True)
        ]
        logits = self.grow(steps)
        bounds = pairwise(accumulate((each.rows for each in steps), initial=0))
        return [logits[begin:end] for begin, end in bounds]

    def score(self, request: Request, continuations: list[Ints], rows: int) -> Iterator[Matrix]:
        """Return the logits before each of these tokens, which have the bits that a search gets."""
        given = [each for each in continuations if len(each)]
        check_vocabulary("continuations", given, self.manifest.vocab_size)
        return self._score(request, given, rows)

    def release(self, request: Request) -> None:
        """Free what a request holds. After the last one, memory that is unusual goes back."""
        request.rows = request.encoding = request.encoded = request.read = None
        self._started.discard(request)
        # This may run in a finalizer, so it must not wait for the lock.
        if not self._started:
            with holding(self._network.lock, waits=False) as is_held:
                if is_held:
                    self._network.core.trim()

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

    def _prefill(self, request: Request, tokens: int) -> None:
        self._started.add(request)
        if request.unread_source:
            self._encode([request], tokens)
            return
        self._detect_languages([request])
        parts: list[Rows] = []
        piece = self._read_on(request, tokens, parts)
        for part in parts:
            self._network.decode([part], NO_ROWS)
        self._prefixes.trim()
        request.read = piece

    def _score(self, request: Request, continuations: list[Ints], rows: int) -> Iterator[Matrix]:
        # Each piece is some tokens to read, and whether they start a continuation.
        pieces = [
            (tokens[:-1][begin : begin + rows], begin == 0)
            for tokens in continuations
            for begin in range(0, max(len(tokens) - 1, 1), rows)
        ]
        root = end = self._no_slots
        first_logits = None

        def read(group: list[tuple[Ints, bool]]) -> Matrix:
            nonlocal root, end
            prompts: list[Rows] = []
            parts = []
            if first_logits is None:
                self._begin([request])
                parts.append(self._start(request, prompts))
                root = parts[0].slots
            for tokens, is_first in group:
                if len(tokens):
                    slots = (root if is_first else end).chain(len(tokens))
                    end = slots.slice(len(tokens) - 1, len(tokens))
                    parts.append(Rows(slots, tokens, request.encoded))
            return self._decode(prompts, parts, None)

        for group in _packed(pieces, [max(len(tokens), 1) for tokens, _ in pieces], rows):
            logits = self._in_turn(read, group)
            if first_logits is None:
                first_logits, logits = logits[:1].copy(), logits[1:]
            for tokens, is_first in group:
                yield from [first_logits] * is_first + [logits[: len(tokens)]] * bool(len(tokens))
                logits = logits[len(tokens) :]

    def _begin(self, requests: list[Request]) -> None:
        self._started.update(requests)
        self._encode_whole([each for each in requests if each.unread_source])
        self._detect_languages(requests)

    def _decode(self, prompts: list[Rows], wanted: list[Rows], order: Ints | None) -> Matrix:
        """Read both kinds of rows, and return the logits of the latter."""
        *earlier, latest = _packed(prompts, [len(part.tokens) for part in prompts])
        for parts in earlier:
            self._network.decode(parts, NO_ROWS)
        first = sum(len(part.tokens) for part in latest)
        if order is None:
            order = np.arange(sum(len(part.tokens) for part in wanted))
        logits = self._network.decode(latest + wanted, first + order)
        self._prefixes.trim()
        return logits

    def _grow(self, steps: list[StepRows], order: Ints | None) -> Matrix:
        if new := [each.request for each in steps if each.request.rows is None]:
            self._begin(new)
        prompts: list[Rows] = []
        newest: list[Rows] = []
        for request, parents, last in steps:
            if parents is None or last is None or request.rows is None:
                newest.append(self._start(request, prompts))
            else:
                newest.append(Rows(request.rows.children(parents), last, request.encoded))

        logits = self._decode(prompts, newest, order)
        for step, rows in zip(steps, newest, strict=True):
            step.request.rows = rows.slots
            if step.parents is None:  # a later round of the search starts from here again
                length = len(step.request.prompt) - 1
                end = rows.slots.ancestor(length - 1) if length else self._no_slots
                step.request.read = CachedPrefix(length, end)
        return logits

    def _encode_whole(self, requests: list[Request]) -> None:
        # One that the encoder has begun, like one with features, goes alone.
        sizes = [PASS_ROWS + 1 if each.encoding else each.unread_source for each in requests]
        sizes = [PASS_ROWS + 1] * len(sizes) if self.manifest.features else sizes
        for group in filter(None, _packed(requests, sizes)):
            while group[0].unread_source:  # in pieces, so that Ctrl-C is heard
                self._encode(group, PASS_ROWS)

    def _encode(self, requests: list[Request], tokens: int) -> None:
        """Several requests must be short enough for so many tokens to finish them."""
        # An encoding that fails is spoilt, so the request does not hold it meanwhile.
        encoding, requests[0].encoding = requests[0].encoding, None
        sources = [each.source for each in requests if each.source is not None]
        encoding = encoding or self._network.start_encoding(sources)
        if encoded := self._network.core.advance(encoding, tokens):
            for request, source in zip(requests, encoded, strict=True):
                request.encoded = source
        else:
            requests[0].encoding = encoding

    def _detect_languages(self, requests: list[Request]) -> None:
        if not (whisper := self._whisper):
            return
        if undecided := [each for each in requests if len(whisper.open_places(each.prompt))]:
            start = np.array(whisper.tokens[:1])
            rows = [Rows(self._no_slots.chain(1), start, each.encoded) for each in undecided]
            logits = self._network.decode(rows, np.arange(len(rows)))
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
        rows = Rows(new, tokens[known.length :], request.encoded, is_prefill=True)
        for begin in range(0, len(new), PASS_ROWS):
            prompts.append(rows.part(begin, min(begin + PASS_ROWS, len(new))))
        end = new.slice(len(new) - 1, len(new)) if len(new) else known.end
        if request.source is None and len(tokens):
            self._prefixes.add(tokens, end)
        return CachedPrefix(len(tokens), end)

    def _known(self, request: Request) -> CachedPrefix:
        # An encoder-decoder's keys depend on its source, so it has nothing in the prefix cache.
        kept = self._prefixes.longest_prefix(request.prompt[:-1])
        return request.read if request.read and request.read.length > kept.length else kept


def _packed(items: list[Item], sizes: list[int], most: int = PASS_ROWS) -> Iterator[list[Item]]:
    """Yield runs of items for one pass each. There is always a last one, even if it is empty."""
    run: list[Item] = []
    tokens = 0
    for item, size in zip(items, sizes, strict=True):
        if run and tokens + size > most:
            yield run
            run, tokens = [], 0
        run.append(item)
        tokens += size
    yield run
