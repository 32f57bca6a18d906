"""Published models with their own generation configs decode as in transformers, and no slower."""

import io
import shutil
import subprocess

import pytest

pytest.importorskip("transformers")

import transformers
from scipy import signal
from scipy.io import wavfile
from support.pretrained import ARTICLE, written_for
from support.torch_checks import counting_calls

from sbs_fast.adapters.transformers import generate

pytestmark = pytest.mark.pretrained


def decoded_alike(model, inputs, **options):
    expected, their_calls = counting_calls(model, model.generate, **inputs, **options)
    found, calls = counting_calls(
        model, model.generate, **inputs, **options, custom_generate=generate
    )
    assert found.tolist() == expected.tolist()
    assert 0 < calls <= their_calls
    return found


def answers(name, texts, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    found = decoded_alike(model, tokenizer(texts, padding=True, return_tensors="pt"), **options)
    return tokenizer.batch_decode(found, skip_special_tokens=True)


def speech(text):
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not installed")
    sound = subprocess.run(
        ["espeak-ng", "--stdout", "-s", "140", text], capture_output=True, check=True
    )
    rate, samples = wavfile.read(io.BytesIO(sound.stdout))
    return signal.resample_poly(samples / 2**15, 16_000, rate)


@pytest.mark.parametrize(
    "others", [[], ["Why is the sky blue?", "Is a whale a fish?"]], ids=["alone", "batched"]
)
def test_flan_t5(others):
    texts = answers(
        "google/flan-t5-small", ["Name a fruit.", *others], num_beams=4, max_new_tokens=128
    )
    assert texts[0] == "ripe bananas"


def test_t5():
    sources = ["The house is wonderful.", "We missed the last train, so we walked home."]
    prompts = [f"translate English to German: {source}" for source in sources]
    texts = answers("google-t5/t5-small", prompts, num_beams=4, max_new_tokens=128)
    assert texts[0] == "Das Haus ist wunderbar."


def test_bart():
    tokenizer = transformers.AutoTokenizer.from_pretrained(name := "facebook/bart-large-cnn")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    found = model.generate(**tokenizer(ARTICLE, return_tensors="pt"), custom_generate=generate)
    assert found.tolist() == written_for(name, ARTICLE, None).tolist()
    assert "bridge" in tokenizer.decode(found[0])


@pytest.mark.filterwarnings("ignore:Reached EOF")  # a piped WAV file cannot state its length
def test_whisper():
    name = "openai/whisper-tiny"
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    clips = [speech("Good morning."), speech("We missed the last train, so we walked home.")]
    inputs = processor(clips, sampling_rate=16_000, return_tensors="pt")
    found = decoded_alike(model, inputs, num_beams=5)
    assert "morning" in processor.decode(found[0], skip_special_tokens=True)
