"""How long work reports its progress and learns that it should stop."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from situlab.model.errors import Cancelled


class Progress(NamedTuple):
    """`done` of `total` steps of a stage. A total of 0 means that it is not known."""

    stage: str
    done: int
    total: int


class Monitor:
    """Pass one to any long call to follow it, and call `cancel` from another thread to stop it."""

    def __init__(self, report: Callable[[Progress], object] | None = None) -> None:
        self._report = report
        self._stop = threading.Event()

    @property
    def cancelled(self) -> bool:
        return self._stop.is_set()

    def cancel(self) -> None:
        self._stop.set()

    def quiet(self) -> "Monitor":
        """A monitor for one step of many, which reports nothing and stops with this one."""
        inner = Monitor()
        inner._stop = self._stop
        return inner

    def check(self) -> None:
        """Raise `Cancelled` if the work should stop."""
        if self.cancelled:
            raise Cancelled

    def update(self, stage: str, done: int = 0, total: int = 0) -> None:
        self.check()
        if self._report:
            self._report(Progress(stage, done, total))
