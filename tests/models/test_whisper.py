"""Whisper's default prompt is the one that `generate` makes, in both adapters."""

import json
import shutil

import numpy as np
import pytest

import sbs_fast as sbs

pytest.importorskip("transformers")

import torch
import transformers as hf
from support import ROOT, tiny

from sbs_fast import models
from sbs_fast.adapters.transformers import model_step
from sbs_fast.export import export
from sbs_fast.models._whisper import prompt_from_folder

START, TRANSLATE, TRANSCRIBE, NO_TIMESTAMPS = 2, 7, 8, 12
LANGUAGES = {"<|en|>": 3, "<|de|>": 4, "<|es|>": 5, "<|fr|>": 6}
MULTILINGUAL = {
    "is_multilingual": True,
    "lang_to_id": LANGUAGES,
    "task_to_id": {"translate": TRANSLATE, "transcribe": TRANSCRIBE},
    "forced_decoder_ids": [[1, None], [2, TRANSCRIBE]],
}
CONFIGS = {
    "published": MULTILINGUAL,
    "English only": {"is_multilingual": False, "forced_decoder_ids": [[1, NO_TIMESTAMPS]]},
    "English only, unmarked": {"forced_decoder_ids": [[1, NO_TIMESTAMPS]]},
    "tuned for a language": MULTILINGUAL | {"language": "Spanish"},
    "tuned to translate": MULTILINGUAL | {"task": "translate"},
    "forced": MULTILINGUAL | {"forced_decoder_ids": [[1, 4], [2, TRANSLATE], [3, NO_TIMESTAMPS]]},
}


def tiny_whisper(settings):
    model = tiny.make("whisper")
    for layer in model.model.decoder.layers:  # so that the inputs differ in their language
        layer.encoder_attn.q_proj.weight.data *= 10
        layer.encoder_attn.out_proj.weight.data *= 10
    tokens = {"decoder_start_token_id": START, "eos_token_id": 1, "pad_token_id": 0}
    model.generation_config = hf.GenerationConfig(
        **tokens, no_timestamps_token_id=NO_TIMESTAMPS, return_timestamps=False, **settings
    )
    return model


def prompts_of_generate(model, features):
    output = model.generate(features, max_new_tokens=1, return_dict_in_generate=True)
    return output.sequences[:, :-1].tolist()


def terms(step, batch):
    results = sbs.beam_search(step, 2, max_length=3, batch=batch)
    return np.stack([result.token_log_probs for result in results])


@pytest.mark.parametrize("kind", CONFIGS)
def test_the_default_prompt_is_that_of_generate(kind, tmp_path):
    model = tiny_whisper(CONFIGS[kind])
    features = 5 * torch.from_numpy(np.stack(tiny.inputs_of("whisper", range(12))))
    prompts = prompts_of_generate(model, features)
    detects = kind in ("published", "tuned to translate")
    assert (len(set(map(tuple, prompts))) > 1) == detects
    expected = terms(model_step(model, input_features=features, decoder_input_ids=prompts), 12)

    report = export(tiny.save(model), tmp_path / "out")
    exported = models.load(tmp_path / "out")
    for step in model_step(model, input_features=features), models.model_step(exported, features):
        np.testing.assert_allclose(terms(step, 12), expected, atol=2e-3)
    assert len(exported.start_tokens) == len(prompts[0])
    assert not {"language", "task", "forced_decoder_ids"} & set(report.search_settings)


def test_a_prompt_of_the_callers_gets_no_start_token():
    model, features, prompt = tiny.model_of("whisper"), tiny.inputs_of("whisper", [1]), [[9, 4, 2]]
    expected = terms(tiny.uncached_step(model, features, prompt), 1)
    step = model_step(model, input_features=np.stack(features), decoder_input_ids=prompt)
    np.testing.assert_allclose(terms(step, 1), expected, atol=2e-4)


def write_tokenizer(folder, ids):
    added = [{"content": f"<|{name}|>", "id": token} for name, token in ids.items()]
    (folder / "tokenizer.json").write_text(json.dumps({"added_tokens": added}))


def test_an_english_only_folder_gets_no_language_though_its_tokenizer_has_them(tmp_path):
    ids = {"startoftranscript": 50257, "en": 50258, "translate": 50357, "transcribe": 50358}
    write_tokenizer(tmp_path, ids | {"notimestamps": 50362})
    assert prompt_from_folder(tmp_path, [50257], 51864) == ([50257, 50362], [])


def test_a_folder_whose_tokenizer_is_missing_foreign_or_damaged(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/model-1-whisper-int8", tmp_path / "model")
    assert models.load(folder).start_tokens == [START]
    ids = {"startoftranscript": START, "translate": 7, "transcribe": 8, "notimestamps": 50363}
    write_tokenizer(folder, ids)
    assert models.load(folder).start_tokens == [START]
    (folder / "tokenizer.json").write_text('{"added_tokens": [')
    with pytest.raises(ValueError, match=r"is damaged: its tokenizer\.json"):
        models.load(folder)


def test_a_request_has_its_own_language_and_bits_among_others(tmp_path):
    export(tiny.save(tiny_whisper(MULTILINGUAL)), tmp_path / "out")
    model = models.load(tmp_path / "out")
    inputs = [{"input_features": 5 * each} for each in tiny.inputs_of("whisper", range(12))]
    inputs[3]["decoder_input_ids"] = [START, 6, TRANSLATE]
    searches = [sbs.BeamSearch(2, max_length=3) for _ in inputs]
    with sbs.Batcher(model) as batcher:
        for each, result in zip(
            inputs, batcher.map(zip(inputs, searches, strict=True)), strict=True
        ):
            alone = sbs.beam_search(models.model_step(model, **each), 2, max_length=3)
            assert result.token_log_probs.tobytes() == alone.token_log_probs.tobytes()
        with pytest.raises(ValueError, match=r"a prompt of 4 tokens .* room for 37"):
            batcher.submit(inputs[0], sbs.GreedySearch(max_length=38))
