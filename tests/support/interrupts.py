"""Ctrl-C at each of the moments when Python can deliver it to an adapter."""

import itertools
import sys

import numpy as np

import sbs_fast as sbs


def interrupt(moment, work, *arguments):
    """Interrupt at the given call or return in an adapter. Return whether there were so many."""
    moments = itertools.count()

    def profile(frame, event, _):
        is_ours = frame.f_globals["__name__"].startswith(
            ("sbs_fast.adapters", "sbs_fast.models", "sbs_fast._search._cached_step")
        )
        if is_ours and event != "c_call" and next(moments) == moment:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        work(*arguments)
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def assert_survives_interrupts(make_step, batch, stride=1):
    """Each step is interrupted, or served and its logits spoilt, and then asked for again."""

    def logits_of_a_search(disturb):
        step, seen = make_step(), []
        search = sbs.StochasticBeamSearch(3, max_length=4, batch=batch, seed=1)
        while not search.done:
            disturb(step, search.beams)
            seen.append(np.array(np.asarray(step(search.beams))))
            search.advance(seen[-1])
        return np.concatenate(seen)

    expected = logits_of_a_search(lambda *_: None)
    repeated = logits_of_a_search(lambda step, beams: np.asarray(step(beams)).fill(0))
    np.testing.assert_array_equal(repeated, expected)
    for moment in itertools.count(0, stride):
        hits = []
        found = logits_of_a_search(
            lambda step, beams, moment=moment, hits=hits: hits.append(
                interrupt(moment, step, beams)
            )
        )
        np.testing.assert_array_equal(found, expected)
        if not any(hits):
            break
    assert moment > 20
