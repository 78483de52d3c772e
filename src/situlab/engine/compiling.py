"""Telling the user why the first run after installing is slow."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from situlab.model.monitor import Progress


@contextmanager
def announcing_compilation(report: Callable[[Progress], object]) -> Iterator[None]:
    """Report a stage of its own whenever numba compiles one of our functions that its cache lacks."""
    from numba.core import event

    class Listener(event.Listener):
        def on_start(self, started: event.Event) -> None:
            if started.data["dispatcher"].py_func.__module__.startswith("situlab."):
                report(Progress("Compiling for this computer, which happens only once", 0, 0))

        def on_end(self, ended: event.Event) -> None:
            """The next stage replaces this one."""

    with event.install_listener("numba:compile", Listener()):
        yield
