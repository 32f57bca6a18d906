"""Turns a prompt, and any text that is to follow it, into what the model reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ..models import Model
from ._chat import Chat
from ._tokenizer import Tokenizer

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Input:
    """A prompt as tokens.

    Attributes:
        context: What the decoder reads first.
        source: What the encoder reads, if there is one.
        forced: The first token that an encoder-decoder must write, as a list of at most one.
    """

    context: list[int]
    source: list[int] | None = None
    forced: list[int] = field(default_factory=list)

    @property
    def tokens(self) -> list[int]:
        return self.context if self.source is None else self.source

    def for_engine(self, more: Sequence[int] = ()) -> dict[str, list[int]]:
        read = [*self.context, *self.forced, *more]
        if self.source is None:
            return {"input_ids": read}
        return {"input_ids": self.source, "decoder_input_ids": read}


class Prompts:
    def __init__(
        self, engine: Model, files: Mapping[str, bytes], config: Mapping[str, Any]
    ) -> None:
        self.tokenizer = Tokenizer(files)
        self.chat = Chat(self.tokenizer, files)
        self.has_encoder = bool(engine.start_tokens)
        self._start = engine.start_tokens[:1]
        forced = config.get("forced_bos_token_id")
        self._forced = [forced] if forced is not None and self.has_encoder else []

    def encode(self, prompt: Prompt) -> Input:
        tokens, _ = self._joined(prompt, "")
        return Input(self._start, tokens, self._forced) if self.has_encoder else Input(tokens)

    def continued(self, prompt: Prompt, text: str) -> tuple[Input, list[int]]:
        """Return the input and the tokens of a text after it, as the model would meet the two.

        Without an encoder, a token that has some of both belongs to the text.
        """
        if not isinstance(text, str):
            raise TypeError(f"a continuation must be a string, not {type(text).__name__}")
        if self.has_encoder:
            return self.encode(prompt), self.tokenizer.encode(text)
        tokens, count = self._joined(prompt, text)
        if count == 0:
            raise ValueError("the first token reaches beyond the prompt, so nothing predicts it")
        return Input(tokens[:count]), tokens[count:]

    def start_of(self, prompt: Prompt, given: Input, prefix: str) -> list[int]:
        """Return the tokens of a prefix but its last, which the model may want to write longer."""
        if not prefix:
            return []
        if self.has_encoder:
            before, tokens = given.context, self.tokenizer.encode(prefix)
        else:
            joined, count = self._joined(prompt, prefix)
            before, tokens = joined[:count], joined[count:]
        # A tokenizer may change the text, or join it to the prompt. The search then spells it all.
        is_faithful = (self.lead_of(given) + prefix.encode()).startswith(
            self.tokenizer.spell(tokens)
        )
        return tokens[:-1] if before == given.context and is_faithful else []

    def lead_of(self, given: Input) -> bytes:
        """Return what the first token spells before the text starts."""
        is_start = given.source is not None or not any(map(self.tokenizer.bytes_of, given.context))
        return b" " if is_start and self.tokenizer.starts_with_space else b""

    def _joined(self, prompt: Prompt, text: str) -> tuple[list[int], int]:
        if isinstance(prompt, list | tuple):
            return self.chat.encode(prompt, text)
        if not isinstance(prompt, str):
            raise TypeError(
                f"a prompt is a string or a list of chat messages, not {type(prompt).__name__}"
            )
        if not prompt:
            raise ValueError("the prompt is empty")
        tokens = self.tokenizer.encode(prompt + text, as_input=True)
        if not text:
            return tokens, len(tokens)
        ends = [end for _, end in self.tokenizer.backend.encode(prompt + text).offsets]
        return tokens, next((i for i, end in enumerate(ends) if end > len(prompt)), len(ends))
