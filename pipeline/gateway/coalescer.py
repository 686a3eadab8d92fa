"""Answer many concurrent questions with one blocking call."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

Question = TypeVar("Question")
Answer = TypeVar("Answer")


class Coalescer(Generic[Question, Answer]):
    """Runs `call` in a thread, one at a time, with the questions that came while the last one ran."""

    def __init__(self, call: Callable[[list[Question]], Answer], pause_seconds: float = 0) -> None:
        self._call, self._pause_seconds = call, pause_seconds
        self._waiting: dict[asyncio.Future[Answer], Question] = {}
        self._runner: asyncio.Task[None] | None = None

    async def ask(self, question: Question) -> Answer:
        """The answer, or the exception, of a call that begins after this one."""
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting[answer] = question
        if self._runner is None or self._runner.done():
            self._runner = asyncio.create_task(self._run())
        try:
            return await answer
        finally:
            self._waiting.pop(answer, None)

    async def _run(self) -> None:
        while self._waiting:
            asked, self._waiting = self._waiting, {}
            try:
                result = await asyncio.to_thread(self._call, list(set(asked.values())))
            except Exception as error:  # noqa: BLE001
                for answer in asked:
                    if not answer.done():
                        answer.set_exception(error)
            else:
                for answer in asked:
                    if not answer.done():
                        answer.set_result(result)
            await asyncio.sleep(self._pause_seconds)
