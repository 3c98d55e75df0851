"""What workers have to tell the user: raydet's log, their progress, and mistakes."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from logging.handlers import QueueHandler
from typing import Any, TypeVar

import ray
from ray.util.queue import Queue

from raydet.cluster.resources import Scaling, beside_driver, say_if_waiting
from raydet.errors import UserError, needing_space

Result = TypeVar("Result")


@contextmanager
def receiving(on_progress: Callable[..., None] | None = None) -> Iterator[Queue]:
    """A queue for workers. Their log records are logged here, and each tuple is a call of `on_progress`."""
    queue = Queue(actor_options=beside_driver())

    def receive() -> None:
        with suppress(ray.exceptions.RayError):
            for message in iter(queue.get, None):
                if isinstance(message, logging.LogRecord):
                    if (log := logging.getLogger(message.name)).isEnabledFor(message.levelno):
                        log.handle(message)
                elif on_progress:
                    on_progress(*message)

    thread = threading.Thread(target=receive, daemon=True)
    thread.start()
    try:
        yield queue
        queue.put(None)
        thread.join()
    finally:
        queue.shutdown(force=True)


@contextmanager
def on_a_worker(queue: Queue) -> Iterator[None]:
    """A worker's block of work, whose log goes to the driver. Ray would forward all libraries' chatter."""
    log, handler = logging.getLogger("raydet"), QueueHandler(queue)
    os.chdir(ray.get_runtime_context().get_temp_dir())  # a job's upload can be replaced under a worker
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


def result_of(task: ray.ObjectRef) -> Any:
    """`ray.get`, but a `UserError` arrives as it was raised, without a traceback in its message."""
    try:
        return ray.get(task)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, UserError):
            raise error.cause from None
        raise


def call_on_a_worker(function: Callable[[], Result], scaling: Scaling) -> Result:
    """Call `function` in a task that has the resources of one of these workers."""

    def call(function: Callable[[], Result], queue: Queue) -> Result:
        with on_a_worker(queue), needing_space():
            return function()

    say_if_waiting(replace(scaling, workers=1))
    task = ray.remote(num_cpus=scaling.cpus, num_gpus=scaling.gpus, max_calls=1)(call)
    with receiving() as queue:
        running = task.remote(function, queue)
        try:
            return result_of(running)
        except KeyboardInterrupt:
            ray.cancel(running)
            raise
