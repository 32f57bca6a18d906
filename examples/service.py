"""An asyncio service whose requests share one system prompt, which is computed once.

Each line that a client sends is a question, and gets distinct answers as JSON. The program serves
a few clients of its own on the loopback address, and ends.
It needs `pip install ".[text,export]"`, and no torch.

    python examples/service.py HuggingFaceTB/SmolLM2-135M-Instruct
"""

import asyncio
import json
import sys
from contextlib import closing

import sbs_fast as sbs

SYSTEM = (
    "You answer questions for visitors to a science museum. Many of them are children, so use "
    "plain words. Be friendly and exact, and answer in one short sentence."
)
QUESTIONS = ["What is the capital of France?", "What do bees make?", "Is the sun a star?"]
SECONDS = 20


class Service:
    def __init__(self, model: sbs.TextModel) -> None:
        self.model = model

    async def answer(self, question: str) -> list[str]:
        """Cancelling this task cancels the request."""
        turns = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
        future = self.model.submit(turns, n=3, temperature=0.4, max_tokens=48, timeout=SECONDS)
        choices = await asyncio.wrap_future(future)
        return [choice.text + ("" if choice.finish == "stop" else " ...") for choice in choices]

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
    with sbs.TextModel(sys.argv[1], int8=True) as model:
        async with await asyncio.start_server(Service(model).serve, "127.0.0.1", 0) as server:
            address = server.sockets[0].getsockname()
            await asyncio.gather(*(ask(address, question) for question in QUESTIONS))


if __name__ == "__main__":
    asyncio.run(main())
