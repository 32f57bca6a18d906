"""Trees of opaque states."""

import weakref

import numpy as np
import pytest
from support import SIGNIFICANCE, log, ordered_law_pvalue

from sbs_fast import trees

CHILDREN = {
    "": {"a": 0.5, "b": 0.3, "c": 0.2},
    "a": {"aa": 0.6, "never": 0.0, "ab": 0.4},
    "c": {"ca": 1.0},
    "ab": {"aba": 0.25, "abb": 0.75},
    "ca": {"caa": 0.5, "cab": 0.5},
}
PROBS = {"aa": 0.3, "aba": 0.05, "abb": 0.15, "b": 0.3, "caa": 0.1, "cab": 0.1}


def log_probabilities(states):
    assert states
    return [log(list(CHILDREN[state].values())) for state in states]


def children(pairs):
    states = [list(CHILDREN[state])[index] for state, index in pairs]
    return [(state, state not in CHILDREN) for state in states]


def test_the_ordered_law():
    draws = [
        [
            node.output
            for node in trees.stochastic_beam_search(log_probabilities, children, "", 3, seed=seed)
        ]
        for seed in range(8000)
    ]
    assert ordered_law_pvalue(draws, PROBS, 3) > SIGNIFICANCE


def test_results_are_named_tuples_in_draw_order():
    nodes = trees.stochastic_beam_search(log_probabilities, children, "", 99)
    assert {output: np.exp(log_prob) for output, log_prob, _ in nodes} == pytest.approx(PROBS)
    assert nodes == sorted(nodes, key=lambda node: -node.gumbel)
    assert trees.stochastic_beam_search(log_probabilities, children, "", 0) == []


def test_only_survivors_are_built():
    sizes = []

    def counting(pairs):
        sizes.append(len(pairs))
        return [(depth + 1, depth == 2) for depth, _ in pairs]

    trees.stochastic_beam_search(lambda states: [[0] * 500] * len(states), counting, 0, 4)
    assert sizes == [4, 4, 4]


def test_repeated_draws():
    sampler = trees.Sampler(log_probabilities, children, "", seed=1)
    drawn = sampler.draw(2) + sampler.draw(1)
    assert sampler.remaining_mass == pytest.approx(1 - sum(PROBS[node.output] for node in drawn))
    assert [*drawn, *sampler] == trees.stochastic_beam_search(
        log_probabilities, children, "", 9, seed=1
    )
    assert sampler.exhausted
    assert sampler.samples.weights.sum() == pytest.approx(1)


def test_callbacks_must_answer_every_item():
    with pytest.raises(ValueError, match="child_log_probability_fn returned 0 results for 1"):
        trees.stochastic_beam_search(lambda _: [], children, "", 2)
    with pytest.raises(ValueError, match="child_state_fn returned 0 results for 2"):
        trees.stochastic_beam_search(log_probabilities, lambda _: [], "", 2)


def test_the_convention_is_that_of_unique_randomizer(monkeypatch):
    peer = pytest.importorskip("unique_randomizer.stochastic_beam_search")
    monkeypatch.setitem(vars(np), "NINF", -np.inf)
    arguments = {
        "child_log_probability_fn": log_probabilities,
        "child_state_fn": children,
        "root_state": "",
        "k": 99,
    }
    with np.errstate(divide="ignore"):
        theirs, ours = (
            {
                node.output: node.log_probability
                for node in module.stochastic_beam_search(**arguments)
            }
            for module in (peer, trees)
        )
    assert ours == pytest.approx(theirs)
    assert trees.BeamNode._fields == peer.BeamNode._fields


def test_a_sampler_asks_about_no_state_or_child_twice_and_drops_what_it_has_given():
    class Leaf:
        pass

    def rows(states):
        asked.extend(states)
        buffer[:] = [[0.0, -1.0, len(state) / 3] for state in states] + [[0, 0, 0]] * (
            999 - len(states)
        )
        return list(buffer[: len(states)])

    def descend(pairs):
        asked.extend(pairs)
        made = [(Leaf(), True) if len(s) == 5 else (s + "abc"[i], False) for s, i in pairs]
        leaves.update(child for child, is_leaf in made if is_leaf)
        return made

    asked, leaves, buffer = [], weakref.WeakSet(), np.zeros((999, 3))
    sampler = trees.Sampler(rows, descend, "", seed=1)
    found = [node.log_probability for _ in range(30) for node in sampler.draw(10)]
    assert len(asked) == len(set(asked)) and len(leaves) <= 10
    once = trees.stochastic_beam_search(rows, descend, "", 300, seed=1)
    assert found == [node.log_probability for node in once]
