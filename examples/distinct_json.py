"""Eight distinct JSON objects. Distinct tokens are not enough, since many spell the same object.

It needs the extras llguidance and tokenizers, and no torch.

    python -m sbs_fast export HuggingFaceTB/SmolLM2-135M-Instruct smollm2-int8 --int8
    python examples/distinct_json.py smollm2-int8
"""

import json
import sys
from pathlib import Path

import numpy as np
from llguidance import LLMatcher
from tokenizers import Tokenizer

import sbs_fast as sbs
from sbs_fast import models
from sbs_fast.adapters import llguidance

PROMPT = (  # in SmolLM2's chat format
    "<|im_start|>user\nDescribe a pet as JSON, with its animal, its colour and its age."
    "<|im_end|>\n<|im_start|>assistant\n"
)
SCHEMA = {
    "type": "object",
    "properties": {
        "animal": {"enum": ["cat", "dog", "rabbit", "parrot"]},
        "colour": {"enum": ["black", "white", "brown"]},
        "age": {"type": "integer", "minimum": 1, "maximum": 15},
    },
    "required": ["animal", "colour", "age"],
    "additionalProperties": False,
}
SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
COUNT = 8


def main() -> None:
    folder = Path(sys.argv[1])
    model, tokenizer = models.load(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    grammar = llguidance.constraint(
        llguidance.read_tokenizer(folder, model.eos),
        # With free whitespace, one object has endless spellings, and collect wades through them.
        LLMatcher.grammar_from_json_schema(SCHEMA, defaults=SPACING),
    )
    tokenizer.no_truncation()
    tokenizer.no_padding()
    step = models.model_step(model, tokenizer.encode(PROMPT).ids)

    def meaning(tokens: np.ndarray) -> str | None:
        if tokens[-1] not in model.eos:  # it was cut off
            return None
        return json.dumps(json.loads(tokenizer.decode(tokens.tolist())), sort_keys=True)

    sampler = sbs.Sampler(
        step, max_length=64, eos=model.eos, temperature=0.4, constraint=grammar, seed=1
    )
    collected = sampler.collect(COUNT, key=meaning)
    print(f"collect finds {len(collected)} in {len(sampler.samples)} draws")
    for tokens in collected.sequences:
        print(" ", meaning(tokens))


if __name__ == "__main__":
    main()
