"""Whisper's default prompt on synthetic speech, in both engines."""

import shutil

import numpy as np
import pytest

import sbs_fast as sbs

pytest.importorskip("transformers")

import transformers as hf
from scipy import signal
from scipy.io import wavfile
from support.pretrained import export_int8, load, run

from sbs_fast import models
from sbs_fast.adapters.transformers import model_step
from sbs_fast.models._checkpoints import _trials
from sbs_fast.models._folder import open_folder, write_folder

pytestmark = pytest.mark.pretrained

WHISPER = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    """Features of Spanish and English, with the processor and what `generate` writes."""
    path, clips = tmp_path_factory.mktemp("speech") / "clip.wav", []
    for voice, text in ("es", "Muchas gracias por la información."), ("en-us", "Good morning."):
        run("espeak-ng", "-v", voice, "-w", path, text)
        rate, samples = wavfile.read(path)
        clips.append(signal.resample_poly(samples / 2**15, 16_000, rate))
    processor = hf.AutoProcessor.from_pretrained(WHISPER)
    features = processor(clips, sampling_rate=16_000, return_tensors="pt").input_features
    written = load(WHISPER, hf.AutoModelForSpeechSeq2Seq).generate(features)
    texts = processor.batch_decode(written, skip_special_tokens=True)
    assert "Muchas gracias" in texts[0] and "morning" in texts[1]
    return features, processor, [f"{text}<|endoftext|>" for text in texts]


def test_speech_through_transformers(speech):
    features, processor, expected = speech
    step = model_step(load(WHISPER, hf.AutoModelForSpeechSeq2Seq), input_features=features)
    results = sbs.greedy_search(step, max_length=30, eos=processor.tokenizer.eos_token_id, batch=2)
    assert [processor.decode(result.sequences[0]) for result in results] == expected


@pytest.mark.parametrize("stores_its_prompt", [True, False])
def test_speech_through_a_folder_by_the_manuals_advice(speech, stores_its_prompt, tmp_path):
    features, processor, expected = speech
    folder = export_int8(WHISPER)[0]
    if not stores_its_prompt:  # as the first folders did not
        with open_folder(folder) as blueprint:
            del blueprint.manifest.start_tokens[1:]
            write_folder(folder := shutil.copytree(folder, tmp_path / "model"), blueprint)
    model, config = models.load(folder), hf.GenerationConfig.from_pretrained(WHISPER)
    options = {"eos": model.eos, "max_length": config.max_length - len(model.start_tokens)}
    bias = dict.fromkeys(config.suppress_tokens, -np.inf)
    options["penalties"] = sbs.Penalties([model.start_tokens], bias=bias)
    with sbs.Batcher(model) as batcher:
        together = list(batcher.map((each, sbs.GreedySearch(**options)) for each in features))
    assert [processor.decode(result.sequences[0]) for result in together] == expected
    step = models.model_step(model, features[0], decoder_input_ids=model.start_tokens)
    alone = sbs.greedy_search(step, **options)
    assert alone.token_log_probs.tobytes() == together[0].token_log_probs.tobytes()


def test_int8_stays_close_on_speech(speech):
    features, divergences = speech[0], []
    exact, rounded = (
        models.model_step(models.load(x), features) for x in (WHISPER, export_int8(WHISPER)[0])
    )

    def step(beams):
        divergences.extend(_trials.divergences(logits := exact(beams), rounded(beams)))
        return logits

    results = sbs.greedy_search(step, max_length=30, eos=speech[1].tokenizer.eos_token_id, batch=2)
    assert [speech[1].decode(result.sequences[0]) for result in results] == speech[2]
    assert np.mean(divergences) < 0.01
