"""Each checkpoint in int8 for each engine, exported on first use."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ctranslate2
from huggingface_hub import snapshot_download

from sbs_fast import models
from sbs_fast.export import export

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
T5 = "google-t5/t5-small"
WHISPER = "openai/whisper-tiny"


@dataclass(frozen=True)
class Setup:
    exports: Path
    openvino: Path | None
    threads: int
    rounds: int

    def ours(self, name: str, prefix_cache_bytes: int = 0) -> models.Model:
        """Without a prefix cache by default, which would make a repeated prompt free."""
        folder = self.exports / Path(name).name / "sbs_fast"
        if not folder.exists():
            export(name, folder, int8=True)
        return models.load(folder, threads=self.threads, prefix_cache_bytes=prefix_cache_bytes)

    def ctranslate2(self, name: str, kind: Any) -> Any:
        folder = self.exports / Path(name).name / "ctranslate2"
        if not folder.exists():
            patterns = ["*.json", "*.txt", "*.model", "model.safetensors"]
            source = snapshot_download(name, allow_patterns=patterns)
            ctranslate2.converters.TransformersConverter(source).convert(
                str(folder), quantization="int8"
            )
        return kind(str(folder), compute_type="int8", intra_threads=self.threads)

    def openvino_pipeline(self) -> Any:
        import openvino_genai

        scheduler = openvino_genai.SchedulerConfig()
        scheduler.enable_prefix_caching = False
        settings = {
            "INFERENCE_NUM_THREADS": self.threads,
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 192,
            "ENABLE_CPU_PINNING": False,  # or the other engines' threads inherit one CPU
        }
        return openvino_genai.ContinuousBatchingPipeline(self.openvino, scheduler, "CPU", settings)
