"""Long work in a process of its own: unlike a thread, it can be ended, and its crash stops no prediction."""

import asyncio
import logging
import multiprocessing
import os
import signal
import warnings
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from types import SimpleNamespace
from typing import TypeVar, cast

from starlette.exceptions import HTTPException

from transsmap_shared.background import in_background
from transsmap_shared.progress import LOGGER
from transsmap_shared.service.app import as_refusal
from transsmap_shared.service.logs import log, take_over_logging

LINGER_SECONDS = 60  # a process takes a second to start, so it is kept that long for the next job

T = TypeVar("T")
OnStep = Callable[[str], None]


class Worker:
    """Runs one job at a time, in the order asked, each for up to `seconds`."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._turn = seconds, asyncio.Lock()
        self._child: tuple[BaseProcess, Connection] | None = None
        self._lingering: asyncio.TimerHandle | None = None

    async def run(self, job: Callable[[], T], on_step: OnStep = lambda step: None) -> T:
        """The job's result or its HTTPException. Cancelling this ends the process. The job must pickle."""
        async with self._turn:
            on_step("Starting")
            pipe = self._started()
            try:
                async with asyncio.timeout(self._seconds):
                    outcome = await asyncio.wrap_future(in_background(lambda: _converse(pipe, job, on_step)))
            except TimeoutError:
                self._stop()
                late = f"It was ended after {self._seconds:g} s. The operator can raise limits.fit_seconds."
                raise HTTPException(504, late) from None
            except BaseException:
                self._stop()
                raise
            self._lingering = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._stop)
        if isinstance(outcome, HTTPException):
            raise outcome
        return cast(T, outcome)

    def _started(self) -> Connection:
        if self._lingering:
            self._lingering.cancel()
        if self._child is None or not self._child[0].is_alive():
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            with theirs:
                process = context.Process(target=_work, args=(theirs,), daemon=True)
                process.start()
            self._child = process, ours
        return self._child[1]

    def _stop(self) -> None:
        if self._child:
            self._child[0].kill()
            in_background(self._child[0].join)
            self._child = None


def _converse(pipe: Connection, job: Callable[[], object], on_step: OnStep) -> object:
    try:
        pipe.send(job)
        while isinstance(message := pipe.recv(), logging.LogRecord):
            on_step(message.getMessage())
    except (EOFError, OSError):
        log("worker ended")
        return HTTPException(500, "The process that did the work ended early. It may have run out of memory.")
    return message


def _work(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the service, which lets the job in hand finish
    in_background(_end_with_the_service)
    take_over_logging()
    warnings.simplefilter("ignore")  # they may quote a cell
    LOGGER.setLevel(logging.DEBUG)
    LOGGER.addHandler(QueueHandler(SimpleNamespace(put_nowait=pipe.send)))  # its records are the steps
    with suppress(EOFError, OSError):
        while True:
            pipe.send(_attempt(pipe.recv()))


def _attempt(job: Callable[[], object]) -> object:
    try:
        return job()
    except Exception as error:
        return as_refusal(error)


def _end_with_the_service() -> None:
    if service := multiprocessing.parent_process():
        service.join()
        os._exit(1)
