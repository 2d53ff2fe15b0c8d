"""Worker processes, for work that the GIL would serialise or that needs its own libraries.

Each process is a new interpreter that runs this module, so the caller's `__main__` is never
imported, and it exits when its input closes, even if the caller is killed. Each has its own pipe,
which the calling thread reads. The pools of multiprocessing and loky pass all results through one
thread, which would limit the throughput of pixels.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from scenelab.errors import ScenelabError

PIPE_BYTES = 2**20  # Linux's default maximum. Other systems ignore it.


class WorkerExitError(ScenelabError):
    """A worker process ended during a call."""


class ProcessPool:
    """Processes that each run one call at a time. It is thread-safe.

    Args:
        process_count: The number of processes.
        environment: Variables to add to the processes' environment.
    """

    def __init__(self, process_count: int, environment: Mapping[str, str] | None = None) -> None:
        self._processes = [_start_process(environment or {}) for _ in range(process_count)]
        self._idle_processes: SimpleQueue[Any] = SimpleQueue()
        for process in self._processes:
            self._idle_processes.put(process)

    def run_function[T](self, function: Callable[[], T]) -> T:
        """Return the result of the picklable `function`, computed by an idle process.

        Raises:
            WorkerExitError: If the process dies. An exception of `function` is raised as it is.
        """
        request = pickle.dumps(function)
        process = self._idle_processes.get()
        try:
            process.stdin.write(request)
            process.stdin.flush()
            result, error = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            process.kill()
            raise WorkerExitError(
                f"a worker process ended with status {process.wait()}; "
                "the machine may be out of memory"
            ) from None
        finally:
            self._idle_processes.put(process)
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        """End the processes. No call may be running."""
        for process in self._processes:
            process.kill()
        for process in self._processes:
            with suppress(OSError), process:  # Closes the pipes, and waits.
                pass


def _start_process(environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **environment, "PYTHONPATH": os.pathsep.join(sys.path)},
    )


def _serve_calls() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The caller handles Ctrl-C.
    responses = open(os.dup(sys.stdout.fileno()), "wb")  # noqa: SIM115
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A library may print.
    _enlarge_pipe(responses.fileno())
    with suppress(EOFError, BrokenPipeError), responses:
        while True:
            function = pickle.load(sys.stdin.buffer)
            try:
                response: tuple[Any, Exception | None] = (function(), None)
            except Exception as error:
                response = (None, error)
            pickle.dump(response, responses, protocol=5)  # Protocol 5 writes arrays without a copy.
            responses.flush()


def _enlarge_pipe(descriptor: int) -> None:
    """The reader takes the GIL for each read, so larger reads scale to more processes."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # The user's quota for pipes may be spent.
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, PIPE_BYTES)


if __name__ == "__main__":
    _serve_calls()
