"""Time decoding with a real model beside transformers' generate and CTranslate2, in one run.

Run it as `python -m bench.models.end_to_end`. The first run downloads SmolLM2 and exports it.
"""

import argparse
import re
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any
from unittest import mock

import ctranslate2
import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download

import sbs_fast as sbs
from sbs_fast.adapters import onnxruntime as onnx_adapter
from sbs_fast.adapters import transformers as torch_adapter
from sbs_fast.adapters.transformers._step._linear import fast_linear

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 16
SHAPES = ["12/16", "200/16", "12/64"]

CTRANSLATE2 = ["CTranslate2 float32 default", "CTranslate2 float32", "CTranslate2 int8"]
# Each of ours, with the peers that it is compared with.
COMPARISONS = {
    "sbs_fast sampling, torch": [
        "generate beam search, oneDNN",
        "generate beam search",
        "generate sampling",
        "CTranslate2 float32",
    ],
    "sbs_fast beam search, torch": ["generate beam search, oneDNN", "CTranslate2 float32"],
    "sbs_fast sampling, ONNX": CTRANSLATE2,
    "sbs_fast beam search, ONNX": CTRANSLATE2,
    "sbs_fast sampling, ONNX optimum": ["CTranslate2 float32"],
}

Decode = Callable[[list[int], int], object]


class Stopwatch:
    """Adds up the time spent in the methods that it watches."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._start = 0.0

    def watch_module(self, module: torch.nn.Module) -> None:
        module.register_forward_pre_hook(lambda *_: self._begin())
        module.register_forward_hook(lambda *_: self._end())

    def watch_method(self, owner: object, name: str) -> None:
        method = getattr(owner, name)

        def timed(*arguments: Any) -> Any:
            self._begin()
            result = method(*arguments)
            self._end()
            return result

        setattr(owner, name, timed)

    def _begin(self) -> None:
        self._start = time.perf_counter()

    def _end(self) -> None:
        self.seconds += time.perf_counter() - self._start


def on_torch(threads: int, forward: Stopwatch) -> dict[str, Decode]:
    torch.set_num_threads(threads)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    forward.watch_module(model)

    def decoder(samples: bool, **options: Any) -> Decode:
        return lambda prompt, k: model.generate(
            torch.tensor([prompt]),
            attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
            min_new_tokens=NEW_TOKENS,
            max_new_tokens=NEW_TOKENS,
            num_return_sequences=k,
            **({"do_sample": True, "top_k": 0} if samples else {"num_beams": k}),
            **options,
        )

    def with_onednn(decode: Decode) -> Decode:
        """Give transformers' own loop the faster products that our adapter picks on some CPUs."""

        @wraps(model.forward)
        def fast_forward(*arguments: Any, **keywords: Any) -> Any:
            with fast_linear(model, keywords["input_ids"].numel()):
                return type(model).forward(model, *arguments, **keywords)

        return mock.patch.object(model, "forward", fast_forward)(decode)

    return {
        "generate beam search": decoder(False),
        "generate beam search, oneDNN": with_onednn(decoder(False)),
        "generate sampling": decoder(True),
        "sbs_fast sampling, torch": decoder(True, custom_generate=torch_adapter.generate, seed=1),
        "sbs_fast beam search, torch": decoder(False, custom_generate=torch_adapter.generate),
    }


def on_onnx(graph: Path, label: str, threads: int, forward: Stopwatch) -> dict[str, Decode]:
    import onnxruntime  # after the adapter, which turns its telemetry off

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(graph, options)
    forward.watch_method(session, "run")
    forward.watch_method(session, "run_with_iobinding")
    eos = transformers.AutoConfig.from_pretrained(MODEL).eos_token_id

    def decoder(search: Callable[..., object], **keywords: Any) -> Decode:
        return lambda prompt, k: search(
            onnx_adapter.model_step(session, prompt),
            k,
            min_length=NEW_TOKENS,
            max_length=NEW_TOKENS,
            eos=eos,
            threads=threads,
            **keywords,
        )

    return {
        f"sbs_fast sampling, {label}": decoder(sbs.stochastic_beam_search, seed=1),
        f"sbs_fast beam search, {label}": decoder(sbs.beam_search),
    }


def on_ctranslate2(folder: Path, precision: str, threads: int, tokenizer: Any) -> dict[str, Decode]:
    generator = ctranslate2.Generator(str(folder), compute_type=precision, intra_threads=threads)

    def decode(prompt: list[int], k: int, includes_prompt: bool) -> None:
        length = NEW_TOKENS + (len(prompt) - 1 if includes_prompt else 0)
        [result] = generator.generate_batch(
            [tokenizer.convert_ids_to_tokens(prompt)],
            beam_size=k,
            num_hypotheses=k,
            min_length=length,
            max_length=length,
            include_prompt_in_result=includes_prompt,
        )
        assert len(result.sequences_ids[0]) == NEW_TOKENS + includes_prompt * len(prompt)

    # By default it steps through the prompt; left out of the result, the prompt takes one pass.
    return {
        f"CTranslate2 {precision}": partial(decode, includes_prompt=False),
        f"CTranslate2 {precision} default": partial(decode, includes_prompt=True),
    }


def export(folder: Path) -> None:
    source = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    if not (folder / "genai/genai_config.json").exists():
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "fp32"]
        command += ["-e", "cpu", "-i", source, "-o", folder / "genai", "-c", folder / "scratch"]
        command += ["--extra_options", "hf_token=false", "prune_lm_head=true"]
        subprocess.run(command, check=True)
    if not (folder / "ctranslate2/model.bin").exists():
        converter = ctranslate2.converters.TransformersConverter(source)
        converter.convert(str(folder / "ctranslate2"), quantization="float32", force=True)


def measure(
    decoders: dict[str, Decode], prompt: list[int], k: int, rounds: int, forward: Stopwatch
) -> None:
    """Print each decoder's best time. They take turns, so that noise hits them alike."""
    best = dict.fromkeys(decoders, (np.inf, 0.0))
    for _ in range(rounds):
        for name, decode in decoders.items():
            forward.seconds, start = 0.0, time.perf_counter()
            decode(prompt, k)
            best[name] = min(best[name], (time.perf_counter() - start, forward.seconds))
    print(f"\nprompt {len(prompt)}, k = {k}")
    for name, (seconds, inside) in best.items():
        notes = [
            f"{best[peer][0] / seconds:.2f}x {peer}"
            for peer in COMPARISONS.get(name, [])
            if peer in best
        ]
        if name in COMPARISONS:
            notes.append(f"{1 - inside / seconds:.1%} outside the model")
        print(f"  {name:<34}{seconds:6.2f} s  {', '.join(notes)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.models.end_to_end", description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES, help="prompt length/k, as in 12/16")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--exports", type=Path, default=Path("build/end_to_end"))
    parser.add_argument("--optimum", type=Path, help="also time this model.onnx from optimum")
    parser.add_argument("--only", default="", help="time the decoders that match this pattern")
    arguments = parser.parse_args()
    threads, exports = arguments.threads, arguments.exports

    transformers.logging.disable_progress_bar()
    export(exports)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    forward = Stopwatch()
    decoders = on_torch(threads, forward)
    for precision in "float32", "int8":
        decoders |= on_ctranslate2(exports / "ctranslate2", precision, threads, tokenizer)
    del decoders["CTranslate2 int8 default"]
    decoders |= on_onnx(exports / "genai/model.onnx", "ONNX", threads, forward)
    if arguments.optimum:
        decoders |= on_onnx(arguments.optimum, "ONNX optimum", threads, forward)
        del decoders["sbs_fast beam search, ONNX optimum"]
    decoders = {
        name: decode for name, decode in decoders.items() if re.search(arguments.only, name)
    }

    text = tokenizer.encode(" ".join(str(argparse.__doc__).split()))  # any prose will do
    for decode in decoders.values():
        decode(text[:4], 2)  # warm up
    print(f"{MODEL}, {NEW_TOKENS} new tokens, {threads} thread(s), {sbs.instruction_set()}")
    for shape in arguments.shapes:
        length, k = map(int, shape.split("/"))
        measure(decoders, np.resize(text, length).tolist(), k, arguments.rounds, forward)


if __name__ == "__main__":
    main()
