"""Run jobs on this machine's cores, in worker processes that never outlive their parent."""

import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from typing import TypeVar

import loky

from fr3ds.errors import UsageError

Job = TypeVar("Job")
Result = TypeVar("Result")

# Each worker has one core. Library thread pools would only fight the other workers for theirs.
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")


def available_cores() -> int:
    return int(loky.cpu_count())


def run_all(work: Callable[[Job], Result], jobs: Iterable[Job], workers: int) -> Generator[tuple[Job, Result]]:
    """Yield each job with its result as it finishes. Closing the generator stops the workers at once."""
    if workers == 1:
        yield from ((job, work(job)) for job in jobs)
        return
    waiting = iter(jobs)
    running: dict[Future[Result], Job] = {}
    # Unlike multiprocessing, loky neither forks a threaded process nor runs the caller's script again.
    pool = loky.ProcessPoolExecutor(workers, initializer=_serve, initargs=(os.getpid(),), env=_ONE_THREAD)
    try:
        while True:
            running |= {pool.submit(work, job): job for job in islice(waiting, 4 * workers - len(running))}
            if not running:
                return
            done = wait(running, return_when=FIRST_COMPLETED).done
            for future in [future for future in running if future in done]:
                yield running.pop(future), future.result()
    except loky.BrokenProcessPool as error:
        raise UsageError(
            "A worker process died, perhaps for lack of memory. "
            "Run the same command again to resume, with fewer --workers if it recurs."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _serve(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C

    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.05)
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()
