"""An asyncio service whose requests share one system prompt, which is computed once.

Each line that a client sends is a question, and gets distinct answers as JSON. The program serves
a few clients of its own on the loopback address, and ends.
It needs `pip install ".[tokenizers]"`, and no torch.

    python -m sbs_fast export HuggingFaceTB/SmolLM2-135M-Instruct smollm2-int8 --int8
    python examples/service.py smollm2-int8
"""

import asyncio
import json
import sys
from contextlib import closing
from pathlib import Path

from tokenizers import Tokenizer

import sbs_fast as sbs
from sbs_fast import models

SYSTEM = (
    "You answer questions for visitors to a science museum. Many of them are children, so use "
    "plain words. Be friendly and exact, and answer in one short sentence."
)
# SmolLM2's chat format.
PROMPT = (
    "<|im_start|>system\n{system}<|im_end|>\n<|im_start|>user\n{question}<|im_end|>\n"
    "<|im_start|>assistant\n"
)
QUESTIONS = ["What is the capital of France?", "What do bees make?", "Is the sun a star?"]
SECONDS = 20


class Service:
    def __init__(self, folder: Path) -> None:
        self.model = models.load(folder)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_truncation()  # a tokenizer.json can keep these from its last use
        self.tokenizer.no_padding()
        self.batcher = sbs.Batcher(self.model)

    async def answer(self, question: str) -> list[str]:
        """Cancelling this task cancels the request."""
        prompt = self.tokenizer.encode(PROMPT.format(system=SYSTEM, question=question)).ids
        search = sbs.StochasticBeamSearch(3, max_length=48, eos=self.model.eos, temperature=0.4)
        samples = await asyncio.wrap_future(self.batcher.submit(prompt, search, timeout=SECONDS))
        return [
            self.tokenizer.decode(tokens.tolist()) + ("" if finished else " ...")
            for tokens, finished in zip(samples.sequences, samples.finished, strict=True)
        ]

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            async for line in reader:
                try:
                    reply = {"answers": await self.answer(line.decode().strip())}
                except (ValueError, TimeoutError) as error:  # too long a question, or overload
                    reply = {"error": str(error)}
                writer.write(json.dumps(reply).encode() + b"\n")
                await writer.drain()


async def ask(address: tuple[str, int], question: str) -> None:
    reader, writer = await asyncio.open_connection(*address)
    with closing(writer):
        writer.write(question.encode() + b"\n")
        print(question, *json.loads(await reader.readline())["answers"], sep="\n  ")


async def main() -> None:
    service = Service(Path(sys.argv[1]))
    with service.batcher:
        async with await asyncio.start_server(service.serve, "127.0.0.1", 0) as server:
            address = server.sockets[0].getsockname()
            await asyncio.gather(*(ask(address, question) for question in QUESTIONS))


if __name__ == "__main__":
    asyncio.run(main())
