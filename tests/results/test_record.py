"""The record of what a search explored, and its picture."""

import io
from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure
from support import assert_identical, contents, random_model, tuples

import sbs_fast as sbs
from sbs_fast import plot, reference

MODEL = random_model(4)
SEARCHES = [partial(sbs.stochastic_beam_search, seed=3), sbs.beam_search]


def run(search, seen, **options):
    def step(beams):
        seen.update(map(tuple, beams.tokens.tolist()))
        return MODEL(beams.tokens)

    return search(step, 4, max_length=6, eos=0, **options)


@pytest.mark.parametrize("search", SEARCHES)
def test_the_tree_holds_what_the_model_saw_and_marks_what_was_returned(search):
    seen = set()
    result = run(search, seen, record_tree=True)
    tree, prefixes = result.tree, [()]
    for node in range(1, len(tree)):
        parent, token = tree.parents[node], tree.tokens[node]
        prefixes.append((*prefixes[parent], token))
        fresh = reference.log_softmax(MODEL(np.array([prefixes[parent]], int)))[0, token]
        assert tree.log_probs[node] == pytest.approx(tree.log_probs[parent] + fresh)
    assert seen < set(prefixes)
    returned = {sequence[:end] for sequence in tuples(result) for end in range(7)}
    assert tree.survived.tolist() == [prefix in returned for prefix in prefixes]
    assert not tree.survived.all()
    assert_identical(contents(result), contents(run(search, seen)))


def test_a_parent_has_the_gumbel_of_its_best_child():
    tree = run(SEARCHES[0], set(), record_tree=True).tree
    for parent in set(tree.parents[1:]):
        assert tree.gumbels[parent] == tree.gumbels[tree.parents == parent].max()


@pytest.mark.parametrize("search", SEARCHES)
def test_the_picture_gives_every_node_its_own_place(search):
    result, figure = run(search, set(), record_tree=True), Figure()
    ax = plot.tree(result, label=lambda token: f"${token}^", ax=figure.subplots())
    figure.savefig(io.BytesIO())
    labels = [text for text in ax.texts if text.get_text().startswith("$")]
    assert [text.get_text() for text in labels] == [f"${t}^" for t in result.tree.tokens[1:]]
    assert len({text.get_position() for text in labels}) == len(labels)


def test_a_picture_needs_a_record():
    with pytest.raises(ValueError, match="record_tree=True"):
        plot.tree(run(sbs.beam_search, set()))
