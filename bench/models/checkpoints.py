"""Each checkpoint in int8 for each engine, exported on first use.

openvino's and llama.cpp's exporters need environments of their own, so docs/benchmarks.md has their
commands. A peer whose export is missing is left out.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ctranslate2
import torch
import transformers
from huggingface_hub import snapshot_download

from sbs_fast import models
from sbs_fast.export import export

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM2_360M = "HuggingFaceTB/SmolLM2-360M-Instruct"
T5 = "google-t5/t5-small"
WHISPER = "openai/whisper-tiny"
WHISPER_BASE = "openai/whisper-base"


@dataclass(frozen=True)
class Setup:
    exports: Path
    threads: int
    rounds: int

    def path(self, name: str, engine: str) -> Path:
        return self.exports / Path(name).name / engine

    def billion(self) -> str:
        """Return a checkpoint of random weights with Llama 3.2 1B's layers and SmolLM2's tokens."""
        if not (folder := self.exports / "checkpoints/billion").exists():
            sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
            sizes |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 64}
            config = transformers.AutoConfig.from_pretrained(
                SMOLLM2, initializer_range=0.02, **sizes
            )
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
            model.save_pretrained(folder)
            transformers.AutoTokenizer.from_pretrained(SMOLLM2).save_pretrained(folder)
        return str(folder)

    def our_folder(self, name: str, int8: bool = True) -> Path:
        folder = self.path(name, "sbs_fast" if int8 else "sbs_fast-float")
        if not folder.exists():
            export(name, folder, int8=int8)
        return folder

    def ours(self, name: str, prefix_cache_bytes: int = 0, int8: bool = True) -> models.Model:
        """Without a prefix cache by default, which would make a repeated prompt free."""
        folder = self.our_folder(name, int8)
        return models.load(folder, threads=self.threads, prefix_cache_bytes=prefix_cache_bytes)

    def ctranslate2_folder(self, name: str) -> Path:
        folder = self.path(name, "ctranslate2")
        if not folder.exists():
            patterns = ["*.json", "*.txt", "*.model", "model.safetensors"]
            is_local = Path(name).is_dir()
            source = name if is_local else snapshot_download(name, allow_patterns=patterns)
            ctranslate2.converters.TransformersConverter(source).convert(
                str(folder), quantization="int8"
            )
        return folder

    def ctranslate2(self, name: str, kind: Any) -> Any:
        folder = str(self.ctranslate2_folder(name))
        return kind(folder, compute_type="int8", intra_threads=self.threads)

    def openvino(self, name: str, group_size: int) -> Any:
        if not (folder := self.path(name, "openvino")).exists():
            return None
        import openvino_genai

        settings = {
            "INFERENCE_NUM_THREADS": self.threads,
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": group_size,
            "ENABLE_CPU_PINNING": False,  # or the other engines' threads inherit one CPU
        }
        if "whisper" in name:
            return openvino_genai.WhisperPipeline(folder, "CPU", **settings)
        scheduler = openvino_genai.SchedulerConfig()
        scheduler.enable_prefix_caching = False
        return openvino_genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", settings)

    def llama_cpp(self, name: str, precision: str) -> Any:
        if not (file := self.path(name, f"{precision}.gguf")).exists():
            return None
        import llama_cpp

        threads = {"n_threads": self.threads, "n_threads_batch": self.threads}
        return llama_cpp.Llama(str(file), n_ctx=4096, verbose=False, **threads)
