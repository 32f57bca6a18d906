"""The step callback for an exported model."""

import weakref

import numpy as np

from .. import _model
from .._search._cached_step import CachedStep, Extension, parents_of
from ._model import Model, StepRows
from ._network import Matrix
from ._requests import Request, check_length


class ModelStep(CachedStep[Matrix]):
    """Sorts a search's rows into one request for each input."""

    def __init__(self, model: Model, requests: list[Request]) -> None:
        super().__init__(len(requests))
        self._model = model
        self._requests = requests
        for request in requests:
            check_length(model.manifest, request, 1)
        self._first_logits = model.grow(list(map(StepRows, requests)))
        self._first_rows = [request.rows for request in requests]
        weakref.finalize(self, _release, model, requests, self._first_rows).atexit = False

    def _start(self) -> Matrix:
        for request, rows in zip(self._requests, self._first_rows, strict=True):
            request.rows = rows
        self._places = np.zeros(len(self._requests), np.int64)  # of each row among its input's
        self._live = set(range(len(self._requests)))
        return self._first_logits.copy()

    def _extend(self, extension: Extension) -> Matrix:
        inputs, moves, depth, last = extension
        order = np.argsort(inputs, kind="stable")
        parents = self._places[parents_of(moves, len(inputs))]
        live, starts = np.unique(inputs[order], return_index=True)
        steps = []
        for index, rows in zip(live.tolist(), np.split(order, starts[1:]), strict=True):
            check_length(self._model.manifest, self._requests[index], depth + 1)
            steps.append(StepRows(self._requests[index], parents[rows], last[rows]))
        sorted_rows = np.argsort(order)
        logits = self._model.grow(steps, sorted_rows)

        self._places = sorted_rows - starts[np.searchsorted(live, inputs)]
        for index in self._live.difference(live.tolist()):
            self._requests[index].rows = None
        self._live = set(live.tolist())
        return logits


def _release(model: Model, requests: list[Request], held: list[_model.KvSlots | None]) -> None:
    held.clear()
    for request in requests:
        model.release(request)
