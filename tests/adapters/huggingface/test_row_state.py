"""State by row is refused by name, and other state in a processor or criterion is left alone."""

import io
from functools import partial

import numpy as np
import pytest

pytest.importorskip("transformers")

import torch
import transformers
from support.generating import ours, theirs
from support.torch_checks import EQUAL, VOCABULARY, tiny

BEAMS = {"num_beams": 4, "num_return_sequences": 4}
SAMPLES = {"do_sample": True, "num_return_sequences": 4, "seed": 1}


@pytest.fixture
def llama():
    return tiny("llama")


class Matcher:
    """Allows no token twice."""

    def __init__(self):
        self.seen = []

    def advance(self, token):
        self.seen.append(token)
        return self.seen


class NativeMatcher(io.BytesIO):
    """The same with state that cannot be copied, and an assertion like xgrammar's."""

    def advance(self, token):
        assert token not in self.getvalue()
        self.write(bytes([token]))
        return list(self.getvalue())


class MatcherForEachRow:
    def __init__(self, kind=Matcher):
        self.kind, self.matchers = kind, []

    def __call__(self, input_ids, scores):
        self.matchers = self.matchers or [self.kind() for _ in input_ids]
        for matcher, tokens, row in zip(self.matchers, input_ids, scores, strict=True):
            row[matcher.advance(tokens[-1].item())] = -torch.inf
        return scores


def counts_by_row():
    counts = torch.zeros(8, VOCABULARY)

    def frequency_penalty(input_ids, scores):
        counts[range(8), input_ids[:, -1]] += 1
        return scores - counts

    return frequency_penalty


class SumForEachRow:
    total = 0

    def __call__(self, input_ids, scores, **_):
        self.total = self.total + input_ids[:, -1]
        return self.total > 70


STATE_BY_ROW = {
    "MatcherForEachRow": lambda: {"logits_processor": [MatcherForEachRow()]},
    "MatcherForEachRow, native": lambda: {"logits_processor": [MatcherForEachRow(NativeMatcher)]},
    "frequency_penalty": lambda: {"logits_processor": [counts_by_row()]},
    "SumForEachRow": lambda: {"stopping_criteria": [SumForEachRow()]},
}


@pytest.mark.parametrize("search", [BEAMS, SAMPLES], ids=["beams", "samples"])
@pytest.mark.parametrize("name", STATE_BY_ROW)
def test_state_by_row_is_refused_by_name(llama, name, search):
    with pytest.raises(ValueError, match=f"{name.split(',')[0]}: it keeps state by row"):
        ours(llama, EQUAL, **search, **STATE_BY_ROW[name]())


def test_xgrammar_is_refused_before_it_runs_unless_each_input_has_one_row(llama):
    kind = type("LogitsProcessor", (MatcherForEachRow,), {"__module__": "xgrammar.contrib.hf"})
    with pytest.raises(ValueError, match="xgrammar's LogitsProcessor: it keeps state by row"):
        ours(llama, EQUAL, logits_processor=[kind()], **SAMPLES)
    found, expected = (loop(llama, EQUAL, logits_processor=[kind()]) for loop in (ours, theirs))
    assert torch.equal(found, expected)


def narrowed(scores, step):
    return scores.masked_fill(torch.arange(VOCABULARY) % 3 == step % 3, -torch.inf)


class Counting:
    def __init__(self):
        self.progress = {"steps": []}
        self.itself = self

    def __call__(self, input_ids, scores):
        self.progress["steps"].append(input_ids)
        return narrowed(scores, len(self.progress["steps"]))


def counting_closure():
    step = 0

    def process(input_ids, scores):
        nonlocal step
        step += 1
        return narrowed(scores, step)

    return process


STATE_BY_STEP = {
    "object": Counting,
    "method": lambda: Counting().__call__,
    "partial": lambda: partial(Counting.__call__, Counting()),
    "closure": counting_closure,
    "list": lambda: transformers.LogitsProcessorList([Counting()]),
}


@pytest.mark.parametrize("name", STATE_BY_STEP)
def test_state_by_step_is_left_alone(llama, name):
    found = ours(llama, EQUAL, logits_processor=[STATE_BY_STEP[name]()], **BEAMS)
    assert torch.equal(found, theirs(llama, EQUAL, logits_processor=[Counting()], **BEAMS))


def test_a_random_processor_is_not_taken_for_a_stateful_one(llama):
    def noisy(loop):
        torch.manual_seed(0)
        rng = np.random.default_rng(0)
        processors = [
            lambda _, scores: scores + 1e-2 * torch.rand(scores.shape[1]),
            lambda _, scores: scores + 1e-2 * torch.tensor(rng.random(scores.shape[1])).float(),
        ]
        return loop(llama, EQUAL, logits_processor=processors, **BEAMS)

    assert torch.equal(noisy(ours), noisy(theirs))
