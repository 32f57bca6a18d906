"""Marian's and M2M100's tokenizers: SentencePiece cuts the text, and a vocabulary numbers it."""

import json
import re
from collections.abc import Mapping
from typing import Any

import sentencepiece
import tokenizers

_SHARED = "sentencepiece.bpe.model"


class SentencePieces:
    """Its `backend` has the same vocabulary, for decoding and for grammars."""

    def __init__(self, files: Mapping[str, bytes], config: Mapping[str, Any]) -> None:
        names = [_SHARED] * 2 if _SHARED in files else ["source.spm", "target.spm"]
        if not {*names, "vocab.json"} <= files.keys():
            raise ValueError("this model has no tokenizer: there is no tokenizer.json beside it")
        self._source, self._target = (
            sentencepiece.SentencePieceProcessor(model_proto=files[name]) for name in names
        )
        added = {each["content"]: int(id) for id, each in config["added_tokens_decoder"].items()}
        added |= config.get("language_tokens", {})
        self._source_ids: dict[str, int] = json.loads(files["vocab.json"]) | added
        self._target_ids: dict[str, int] = self._source_ids
        if config.get("separate_vocabs"):
            self._target_ids = json.loads(files["target_vocab.json"])
        self._first = [added[f"__{config['src_lang'] or 'en'}__"]] if _SHARED in files else []

        names_by_id = {token: name for name, token in self._target_ids.items()}
        listed = [
            names_by_id.get(token, f"<unused {token}>") for token in range(max(names_by_id) + 1)
        ]
        scores = [
            self._target.get_score(self._target.piece_to_id(name)) or -99.0 for name in listed
        ]
        model = tokenizers.models.Unigram(
            list(zip(listed, scores, strict=True)), listed.index("<unk>")
        )
        self.backend = tokenizers.Tokenizer(model)
        self.backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
        self.backend.decoder = tokenizers.decoders.Metaspace()
        is_control = re.compile(r"</?s>|<(pad|unk|unused \d+)>|>>.+<<").fullmatch
        self.backend.add_special_tokens([x for x in listed if x in added or is_control(x)])

    def encode(self, text: str, as_input: bool) -> list[int]:
        if not as_input:
            return self._numbered(self._target.encode(text, out_type=str), self._target_ids)
        # A Marian model of several languages is told which to write by a first token like >>fra<<.
        *code, text = re.split(r"(?<=<<)", text, maxsplit=1) if text.startswith(">>") else [text]
        pieces = [*code, *self._source.encode(text, out_type=str), "</s>"]
        return self._first + self._numbered(pieces, self._source_ids)

    @staticmethod
    def _numbered(pieces: list[str], ids: Mapping[str, int]) -> list[int]:
        return [ids.get(piece, ids["<unk>"]) for piece in pieces]
