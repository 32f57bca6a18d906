"""Translate with t5-small by greedy, beam and stochastic beam search, under a length limit.

German takes up to 1.5 times as many tokens as the encoder read, and a runner-up can take more, so
the limit is twice as many and ten. All three searches use one callback, so the encoder runs once.
"""

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import sbs_fast as sbs
from sbs_fast.adapters.transformers import model_step

MODEL = "google-t5/t5-small"
TASK = "translate English to German: "
SOURCES = [
    "The house is wonderful.",
    "We missed the last train, so we walked home along the river.",
    "Nobody expected the meeting to take so long.",
]


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSeq2SeqLM.from_pretrained(MODEL)
    inputs = tokenizer([TASK + source for source in SOURCES], padding=True, return_tensors="pt")
    limits = sbs.length_limit(inputs["attention_mask"].sum(dim=1), ratio=2, extra=10)

    step = model_step(model, **inputs)
    options = {"max_length": limits, "eos": tokenizer.eos_token_id, "batch": len(SOURCES)}
    searches = {
        "greedy": sbs.greedy_search(step, **options),
        "beam": sbs.beam_search(step, k=4, **options),
        "stochastic": sbs.stochastic_beam_search(step, k=4, temperature=0.7, seed=1, **options),
    }

    print("Log-probability per token, at temperature 0.7 for the samples. ... marks a cut.")
    for index, source in enumerate(SOURCES):
        print(f"\n{source}  (at most {limits[index]} tokens)")
        for name, results in searches.items():
            found = results[index]
            for sequence, log_prob, finished in zip(
                found.sequences, found.log_probs, found.finished, strict=True
            ):
                text = tokenizer.decode(sequence, skip_special_tokens=True)
                ending = "" if finished else " ..."
                print(f"  {name:<11}{log_prob / len(sequence):6.2f}  {text}{ending}")


if __name__ == "__main__":
    main()
