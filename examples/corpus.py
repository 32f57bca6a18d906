"""Continues each line of a file on a Dask cluster, with a model on each worker.

It needs `pip install ".[text]" "dask[distributed]"`, and an exported folder that every worker has.
Without a scheduler's address it starts a cluster on this machine.

    python examples/corpus.py smollm2-int8 prompts.txt [ADDRESS] > answers.jsonl
"""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from distributed import Client, LocalCluster, WorkerPlugin, get_worker

import sbs_fast as sbs


class LoadsModel(WorkerPlugin):
    """Dask sets it up once on each worker, also on one that joins later."""

    name = "model"

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def setup(self, worker: object) -> None:
        self.model = sbs.TextModel(self.folder)


def answer(prompts: list[str], seeds: list[int], **options: object) -> list[list[str]]:
    model = get_worker().plugins[LoadsModel.name].model
    pairs = zip(prompts, seeds, strict=True)
    futures = [model.submit(prompt, seed=seed, **options) for prompt, seed in pairs]
    return [future.result().texts for future in futures]


def lines_of(path: str) -> Iterator[str]:
    with open(path, encoding="utf-8-sig") as file:
        yield from filter(None, map(str.strip, file))


def main() -> None:
    folder, path, *address = sys.argv[1:]
    with ExitStack() as stack:
        local = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        cluster = address[0] if address else stack.enter_context(LocalCluster(**local))
        client = stack.enter_context(Client(cluster))
        client.register_plugin(LoadsModel(folder))
        for texts in sbs.map_batches(
            partial(answer, n=2, max_tokens=20),
            lines_of(path),
            batch_size=32,
            seed=1,
            workers=len(client.nthreads()),
            executor=client.get_executor(pure=False),
        ):
            print(json.dumps(texts))


if __name__ == "__main__":
    main()
