"""Downloads and exports of the real models, each done once for a test run."""

import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download

from support import ROOT

DISTILGPT2 = "distilbert/distilgpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ["The old lighthouse keeper opened the door and saw", "Once upon a", "Paris"]
ARTICLE = (
    "The old bridge over the river will close on Monday for two years of repairs, the city council "
    "said on Friday. Engineers found cracks in three of its stone arches last winter. About 20,000 "
    "cars cross the bridge each day, and drivers will have to take the ring road instead. Shop "
    "owners in the old town fear that they will lose customers. The mayor promised a free ferry "
    "for people on foot, and said that the work would cost 12 million euros."
)

_exports = tempfile.TemporaryDirectory()


@cache
def load(name, loader=transformers.AutoModelForCausalLM):
    return loader.from_pretrained(name, dtype=torch.float32)


@cache
def written_for(name, prompt, limit):
    """Return what `generate` writes under the model's own generation config."""
    has_encoder = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    loader = (
        transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    )
    inputs = transformers.AutoTokenizer.from_pretrained(name)(prompt, return_tensors="pt")
    return loader.from_pretrained(name, dtype=torch.float32).generate(
        **inputs, max_new_tokens=limit
    )


def tokenize(name, texts=TEXTS):
    return transformers.AutoTokenizer.from_pretrained(name)(texts).input_ids


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def _folder_of(name):
    return snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])


@cache
def export_int8(name):
    from sbs_fast.export import export

    folder = Path(tempfile.mkdtemp(dir=_exports.name))
    return folder, export(name, folder, int8=True).kl


@cache
def export_with_genai(name, *extra_options, precision="fp32"):
    folder = Path(tempfile.mkdtemp(dir=_exports.name))
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
    command += ["-p", precision, "-i", _folder_of(name), "-o", folder, "-c", folder / "scratch"]
    run(*command, "--extra_options", "hf_token=false", *extra_options)
    return folder / "model.onnx"


@cache
def export_with_optimum(name):
    folder = Path(tempfile.mkdtemp(dir=_exports.name))
    task = ["--task", "text-generation-with-past"]
    run(_optimum_cli(), "export", "onnx", "--model", _folder_of(name), *task, folder)
    return folder / "model.onnx"


def _optimum_cli():
    """optimum pins transformers 4, so it lives in an environment of its own, made on first use."""
    environment = Path(os.environ.get("SBS_FAST_OPTIMUM_VENV", ROOT / ".venv-optimum"))
    if not (environment / "bin/optimum-cli").exists():
        run(sys.executable, "-m", "venv", environment)
        same_torch = f"torch=={torch.__version__.partition('+')[0]}"
        run(environment / "bin/pip", "install", same_torch, "optimum-onnx[onnxruntime]==0.1.0")
    return environment / "bin/optimum-cli"
