"""A sampler's file. It is a stored format, which docs/formats.md describes."""

from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._base import _checks, _npz
from .._base._npz import AnyPath, Arrays
from .._constraints import _penalties, _stops
from .._search._keywords import SAMPLER
from .._search._options import Options

_FORMAT = "sampler", 1
_FREE = ("threads", "max_rows")  # which change no draw
_OBJECTS = {"state", "constraint", "stop"}


class Progress(NamedTuple):
    """What a sampler has drawn, and how much of it the caller has been given."""

    draws: dict[str, Any]
    given: Any
    has_passed_over: bool


def save(path: AnyPath, options: Options, progress: Progress) -> None:
    keywords = options.values | {"batch": options.batch, "seed": options.seeds}
    objects = {
        "state": options.state is not None,
        "constraint": options.constraints.allow_less,
        "stop": options.stop_function is not None,
    }
    groups = {
        "option": {name: value for name, value in keywords.items() if value is not None},
        "stop": _stops.to_arrays(options.stop_sequences),
        "penalties": _penalties.to_arrays(options.penalties),
        "tree": progress.draws,
        "run": {
            "given": progress.given,
            "has_passed_over": progress.has_passed_over,
            "noise_version": _core.NOISE_VERSION,
            "objects": np.array([name for name, is_used in objects.items() if is_used], str),
        },
    }
    arrays = {f"{group}.{name}": value for group in groups for name, value in groups[group].items()}
    _npz.save(path, *_FORMAT, arrays)


class Saved(NamedTuple):
    keywords: dict[str, Any]
    objects: list[str]  # that the caller must give again
    progress: Progress

    def keywords_with(self, objects: dict[str, Any]) -> dict[str, Any]:
        if missing := [name for name in self.objects if objects.get(name) is None]:
            raise TypeError(
                f"this sampler had {' and '.join(missing)}, which a file cannot hold; "
                f"pass {', '.join(f'{name}=' for name in missing)} to load"
            )
        given = {name: value for name, value in objects.items() if value is not None}
        if unknown := sorted(given.keys() - {*self.objects, *_FREE}):
            raise TypeError(
                f"load takes no {', '.join(unknown)} for this sampler: a run keeps the options "
                "that it was saved with"
            )
        return self.keywords | given


def load(path: AnyPath) -> Saved:
    return _npz.load(path, *_FORMAT, _read)


def _read(arrays: Arrays) -> Saved:
    def group(name: str) -> Arrays:
        parts = ((*key.partition("."), value) for key, value in arrays.items())
        return {key: value for prefix, _, key, value in parts if prefix == name}

    run, draws = group("run"), group("tree")
    keywords = {name: value.tolist() for name, value in group("option").items()}
    if run["noise_version"] != _core.NOISE_VERSION:
        # The new noise must be independent of the stored Gumbels, whatever made those.
        salt = [int(run["noise_version"]), _core.NOISE_VERSION, len(draws["gumbels"])]
        keywords["seed"] = [_afresh(seed, salt) for seed in keywords["seed"]]
    if "batch" not in keywords:
        [keywords["seed"]] = keywords["seed"]
    if stop := group("stop"):
        keywords["stop"] = _stops.from_arrays(stop)
    if penalties := group("penalties"):
        keywords["penalties"] = _penalties.from_arrays(penalties)
    given = run["given"] if run["given"].ndim else run["given"].item()
    draws.setdefault(
        "changed", np.zeros(len(keywords["seed"]) if "batch" in keywords else 1, np.uint8)
    )
    saved = Saved(
        keywords, run["objects"].tolist(), Progress(draws, given, run["has_passed_over"].item())
    )
    _check(saved)
    return saved


def _check(saved: Saved) -> None:
    """Raise now, while any fault is the file's and not that of the caller's objects."""
    keywords, (draws, given, has_passed_over) = dict(saved.keywords), saved.progress
    options = Options(SAMPLER, 1, keywords.pop("max_length"), keywords.pop("batch", None), keywords)
    _checks.flag("has_passed_over", has_passed_over)
    _checks.per_input("given", given, options.batch, _draws_given, np.int64)
    if not isinstance(saved.objects, list) or not _OBJECTS.issuperset(saved.objects):
        raise ValueError(f"a sampler has no such objects as {saved.objects}")
    rounds, found = _core.Rounds.restore(options.inputs, draws), np.diff(draws["leaf_starts"])
    if (given > found)[rounds.results(found, found)["thresholds"] > -np.inf].any():
        raise ValueError("more draws were given than found, though some are left")


def _draws_given(name: str, value: Any) -> int:
    return _checks.integer(name, value, 0, 2**62)


def _afresh(seed: int, salt: list[int]) -> int:
    return int(np.random.SeedSequence([seed, *salt]).generate_state(1, np.uint64)[0]) >> 1
