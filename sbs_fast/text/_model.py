"""A model with its tokenizer, its chat template and a batcher."""

import json
import math
import os
from collections.abc import Generator, Iterable, Mapping, Sized
from concurrent.futures import Future, wait
from contextlib import closing
from functools import partial
from types import TracebackType
from typing import Any, Self, Unpack

from tqdm.auto import tqdm

from .. import Batcher, Scores, models
from . import _languages, _options, _translating
from ._choosing import Choosing
from ._futures import submitted_ahead, then
from ._grammars import Grammars
from ._options import Options, shown_in_help
from ._prompts import Input, Prompt, Prompts
from ._request import Request
from ._results import Floats, Generation, with_scores
from ._settings import listed, settle
from ._stream import Progress, Stream


class TextModel:
    """Text in, text out, under the model's own generation config. Any thread may call it.

    Example:
        with TextModel("HuggingFaceTB/SmolLM2-135M-Instruct", int8=True) as model:
            print(model.generate([{"role": "user", "content": "Name a fruit."}], n=5).texts)

    Args:
        name: What `models.load` takes: a name on the hub, a checkpoint or an exported folder.
        generation_config: A mapping, or a checkpoint's name, in place of the model's own. {} is
            none but its end tokens. A folder of version 1 has none, and needs this.
        int8: As in `models.load`, as are `threads`, `prefix_cache_bytes` and `progress`.
        max_rows: As in `Batcher`, as is `max_prefill_tokens`.

    Attributes:
        engine: The `models.Model`.
        generation_config: The one in use.
    """

    def __init__(
        self,
        name: str | os.PathLike[str],
        *,
        generation_config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
        int8: bool = False,
        threads: int | None = None,
        prefix_cache_bytes: int = 2**28,
        progress: bool = True,
        max_rows: int = 128,
        max_prefill_tokens: int | None = None,
    ) -> None:
        self.engine = engine = models.load(
            name,
            int8=int8,
            threads=threads,
            prefix_cache_bytes=prefix_cache_bytes,
            progress=progress,
        )
        if engine.manifest.features:
            raise ValueError(f"{name} reads sound and not text; see docs/serving.md for Whisper")
        self.generation_config = _config_of(engine, generation_config)
        files = engine.companion_files()
        self._config = json.loads(files.get("config.json", b"{}"))
        self._prompts = Prompts(engine, files, self.generation_config)
        self._eos = listed(self.generation_config["eos_token_id"])
        self._grammars = Grammars(self._prompts.tokenizer, self._eos)
        self._batcher = Batcher(engine, max_rows=max_rows, max_prefill_tokens=max_prefill_tokens)
        self._ahead = 2 * max_rows
        self._scoring: set[Future[Any]] = set()  # which have yet to ask the batcher for that

    @property
    def has_chat_template(self) -> bool:
        """Whether a prompt may be a list of messages."""
        return bool(self._prompts.chat.template)

    @shown_in_help
    def generate(self, prompt: Prompt, **options: Unpack[Options]) -> Generation:
        """Return the choices for a string, or for a list of chat messages.

        With no options, the tokens are those of transformers' `generate`.
        """
        future = self.submit(prompt, **options)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    @shown_in_help
    def submit(self, prompt: Prompt, **options: Unpack[Options]) -> Future[Generation]:
        """Return a future of what `generate` returns. A bad prompt or option raises at once."""
        return self._submit(prompt, _options.checked(options))

    @shown_in_help
    def map(
        self,
        prompts: Iterable[Prompt],
        progress: bool = False,
        *,
        return_exceptions: bool = False,
        **options: Unpack[Options],
    ) -> Generator[Any, None, None]:
        """Yield what `generate` returns for each prompt, in order, reading a bounded way ahead.

        `progress` shows a bar. A failure is raised after the results before it, or with
        `return_exceptions` is yielded in its place.
        """
        if isinstance(prompts, str):
            raise TypeError("prompts must be several; for one, call generate")
        submit = partial(self._submit, given=_options.checked(options))
        total = len(prompts) if isinstance(prompts, Sized) else None
        with closing(submitted_ahead(submit, prompts, self._ahead)) as futures:
            for place, future in enumerate(tqdm(futures, total=total, disable=not progress)):
                if (failure := future.exception()) and not return_exceptions:
                    failure.add_note(f"while generating for prompt {place}")
                    raise failure
                yield failure or future.result()

    @shown_in_help
    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> Stream:
        """Return an iterator over pieces of the first choice's text, whose `result()` has them all.

        With `beams` or `choices` the text comes whole at the end.
        """
        given, progress = _options.checked(options), Progress()
        if callable(given["distinct"]):
            raise ValueError("a distinct function could reject text that has been streamed")
        return Stream(self._submit(prompt, given, progress), progress)

    def score(self, pairs: Iterable[tuple[Prompt, str]]) -> list[Floats]:
        """For each (prompt, continuation), return the log-probabilities of the latter's tokens.

        An encoder-decoder's include the end token.
        """

        def submit(pair: Any) -> Future[list[Scores]]:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError("each of the pairs must be (prompt, continuation)")
            prompt, tokens = self._prompts.continued(*pair)
            end = self._eos[:1] if self._prompts.has_encoder else []
            return self._batcher.score(prompt.for_engine(), [tokens + end])

        with closing(submitted_ahead(submit, pairs, self._ahead)) as futures:
            return [future.result()[0].log_probs for future in futures]

    @shown_in_help
    def translate(
        self,
        text: str,
        source: str | None = None,
        target: str | None = None,
        *,
        progress: bool = False,
        **options: Unpack[Options],
    ) -> str:
        """Translate a document, keeping its lines, indents and blank lines.

        `source` and `target` are language codes, which a model with only one can do without.
        `progress` shows a bar. A sentence that may have lost something gives a warning.
        """
        if not isinstance(text, str):
            raise TypeError(f"text must be a string, not {type(text).__name__}")
        given = _options.checked(options)
        if clash := [name for name in ("prefix", "choices") if name in given]:
            raise ValueError(f"translate takes many sentences, so it cannot have {clash[0]}")
        direction = _languages.direction(self._prompts, self._config, source, target)
        config = {**self.generation_config, **direction.config}
        submit = partial(self._search, kept=[], given=given, config=config)
        unknown = self._prompts.tokenizer.unknown
        return _translating.translate(text, direction, submit, unknown, progress)

    def close(self, *, cancel: bool = False) -> None:
        """Take no more requests, and wait for the open ones. `cancel` cancels them."""
        try:
            wait([] if cancel else self._scoring.copy())
        except BaseException:
            cancel = True
            raise
        finally:
            self._batcher.close(cancel=cancel)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self.close(cancel=kind is not None)

    def _submit(
        self, prompt: Prompt, given: dict[str, Any], progress: Progress | None = None
    ) -> Future[Generation]:
        encoded, config = self._prompts.encode(prompt), self.generation_config
        if "choices" not in given:
            kept = self._prompts.start_of(prompt, encoded, given.get("prefix", ""))
            return self._search(encoded, kept, given, config, progress)
        choosing = Choosing(self._prompts, prompt, given, settle(given, config, encoded, math.inf))
        scores = self._batcher.score(
            choosing.prompt.for_engine(), choosing.continuations, choosing.settings.timeout
        )
        return self._finishing(scores, choosing, given.get("logprobs"))

    def _search(
        self,
        prompt: Input,
        kept: list[int],
        given: dict[str, Any],
        config: Mapping[str, Any],
        progress: Progress | None = None,
    ) -> Future[Generation]:
        read = len(prompt.context) + len(prompt.forced) + len(kept)
        room = (self.engine.manifest.max_positions or math.inf) - read + 1
        settings = settle(given, config, prompt, room)
        request = Request(self._prompts, self._grammars, prompt, kept, given, settings)
        hooks = progress.hooks(request) if progress else {"process_logits": request.rules or None}
        found = self._batcher.submit(request.inputs, request.search, settings.timeout, **hooks)
        return self._finishing(found, request, given.get("logprobs"))

    def _finishing(
        self, found: Future[Any], request: Request | Choosing, top: int | None
    ) -> Future[Generation]:
        if top is None:
            return then(found, request.generation)

        def with_log_probs(result: Any) -> Future[Generation]:
            generation = request.generation(result)
            tokens = [choice.tokens for choice in generation]
            scores = self._batcher.score(request.prompt.for_engine(), tokens, top=top)
            return then(scores, partial(with_scores, generation))

        if top > self.engine.manifest.vocab_size:
            found.cancel()
            raise ValueError(f"logprobs is {top}, but the model has fewer tokens than that")
        self._scoring.add(future := then(found, with_log_probs))
        future.add_done_callback(self._scoring.discard)
        return future


def _config_of(engine: models.Model, given: Any) -> dict[str, Any]:
    config = engine.generation_config if given is None else given
    if config is None:
        raise ValueError(
            "this folder has no generation config; pass generation_config=, as the name of the "
            "checkpoint that it came from, a mapping, or {} for none"
        )
    if isinstance(config, str | os.PathLike):
        config = models.load_generation_config(config)
    if not isinstance(config, Mapping):
        raise TypeError(
            f"generation_config must be a mapping or a name, not {type(config).__name__}"
        )
    if (
        config.get("decoder_start_token_id") not in (None, *engine.start_tokens[:1])
        and engine.start_tokens
    ):
        raise ValueError("the generation config's decoder_start_token_id is not the model's")
    return {"eos_token_id": engine.eos} | {k: v for k, v in config.items() if v is not None}
