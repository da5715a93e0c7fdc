"""A real Jupyter kernel, for the tests that run cells."""

import sys
import uuid
from contextlib import contextmanager
from typing import NamedTuple

from harness import MARK, environment, marked_processes, wait_until


class Cell(NamedTuple):
    #: The name of its exception, or "".
    error: str
    report: str
    #: Its streams and the plain text of its displays, in order.
    text: str
    displays: list[dict]


class Kernel:
    def __init__(self, manager, mark):
        self.manager, self.mark = manager, mark
        self.client = manager.client()

    def processes(self):
        return marked_processes(self.mark)

    def run(self, source, interrupt_at=()):
        """Run a cell. Interrupt it when it has shown each of the texts in `interrupt_at`."""
        text, displays, cues = [], [], list(interrupt_at)

        def collect(message):
            content = message["content"]
            if "data" in content:
                displays.append(content["data"])
                text.append(content["data"].get("text/plain", "") + "\n")
            text.append(content.get("text", ""))
            if cues and cues[0] in "".join(text):
                del cues[0]
                self.manager.interrupt_kernel()

        reply = self.client.execute_interactive(
            source, output_hook=collect, timeout=40, stop_on_error=False
        )["content"]
        report = "\n".join(reply.get("traceback", ()))
        return Cell(reply.get("ename", ""), report, "".join(text), displays)

    def shown(self, source):
        """Return the text of a cell that must succeed."""
        cell = self.run(source)
        assert not cell.error, cell.report + cell.text
        return cell.text


@contextmanager
def start_kernel(folder):
    """Give a kernel, then kill it, and check that no process of it is left."""
    from jupyter_client import KernelManager

    manager = KernelManager(connection_file=str(folder / "kernel.json"), ip="127.0.0.1")
    manager.kernel_spec.argv[0] = sys.executable
    mark = uuid.uuid4().hex
    manager.start_kernel(env=environment({MARK: mark, "IPYTHONDIR": str(folder)}), cwd=folder)
    kernel = Kernel(manager, mark)
    try:
        kernel.client.start_channels()
        kernel.client.wait_for_ready(60)
        yield kernel
    finally:
        kernel.client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert wait_until(lambda: not kernel.processes())
