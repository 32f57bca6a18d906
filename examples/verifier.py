"""Guide a beam search with a verifier, which scores each prefix of the answer to a sum.

A prefix's score is the same for its whole row of logits, so the search's softmax cancels it.
To make it count, add it to the log-softmax yourself and search with `normalize=False`.

    python examples/verifier.py [NUMBER_OF_SUMS]
"""

import sys

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import sbs_fast as sbs
from sbs_fast.adapters.transformers import model_step

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "314 + 152 = 466\n{} + {} = "
BEAMS = 4
SHOWN = 3


def verify(prefix: str, answer: str) -> float:
    """Penalise a prefix that cannot become the answer. A learned verifier would have to guess."""
    return 0.0 if answer.startswith(prefix) else -20.0


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 50
    terms = np.random.default_rng(0).integers(100, 500, size=(count, 2))
    answers = [str(a + b) for a, b in terms]

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    prompts = [PROMPT.format(a, b) for a, b in terms]
    plain = model_step(model, **tokenizer(prompts, padding=True, return_tensors="pt"))

    def guided(beams: sbs.Beams) -> torch.Tensor:
        rows = zip(beams.tokens.tolist(), beams.input_indices, strict=True)
        values = [verify(tokenizer.decode(tokens), answers[index]) for tokens, index in rows]
        # The search sums these over the steps, so an earlier mistake costs more.
        return torch.as_tensor(plain(beams)).log_softmax(-1) + torch.tensor(values)[:, None]

    for title, step, normalize in (
        ("plain beam search", plain, True),
        ("verifier, normalize=True", guided, True),
        ("verifier, normalize=False", guided, False),
    ):
        # A token is verified in the step after it, so three digits need a fourth step.
        results = sbs.beam_search(step, k=BEAMS, max_length=4, batch=count, normalize=normalize)
        texts = [tokenizer.decode(best.sequences[0].tolist()).strip() for best in results]
        right = [text == answer for text, answer in zip(texts, answers, strict=True)]
        print(f"{title}: {sum(right)} right of {count}")
        for (a, b), text, is_right in zip(terms[:SHOWN], texts, right, strict=False):
            print(f"  {a} + {b} = {text}  ({'right' if is_right else 'wrong'})")


if __name__ == "__main__":
    main()
