"""Execute one notebook with papermill, in a host kernel that only its owner can reach."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import Empty
from typing import Any

import nbformat
from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning.local_provisioner import LocalProvisioner
from jupyter_core.utils import run_sync
from papermill.engines import NBClientEngine
from papermill.parameterize import parameterize_notebook

from bugbook.cases import ipynb
from bugbook.cases.ipynb import Json
from bugbook.notebook import records
from bugbook.notebook.records import Orders
from bugbook.run.executions import Execution
from bugbook.system import cache
from bugbook.system.processes import Child
from bugbook.system.text import one_line

CELL_TIMEOUT = 3600  # For cells of the host kernel, which may have gigabytes to download.
START = 120  # Seconds that it has to start.
FINISH = 30  # Seconds that it has to end its pinned kernels, flush its files and exit.
OPTIONS = ["-f", "{connection_file}", "--HistoryManager.enabled=False"]


class ThisPython(KernelSpecManager):
    """Whichever kernel a notebook names, it gets an ipykernel of this interpreter."""

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        launcher = [str(cache.PACKAGE / "inside/host.py"), str(cache.folder("bytecode") / "host")]
        return KernelSpec(argv=[sys.executable, *launcher, *OPTIONS], language="python")


class Guarded(LocalProvisioner):
    """Starts the kernel under a guard, which removes the folder of its sockets when it ends."""

    child: Child | None = None

    async def launch_kernel(self, cmd: list[str], **options: Any) -> Any:
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        env = options["env"]
        self.child = Child(cmd, env, env["IPYTHONDIR"], cwd=options["cwd"], **quiet)
        self.process = self.child.process
        return self.connection_info


class Connection(AsyncKernelClient):
    async def wait_for_ready(self, timeout: float | None = None) -> None:
        """Until any output arrives. The usual way then waits a fifth of a second for more."""
        deadline = time.monotonic() + START
        while await self.is_alive() and time.monotonic() < deadline:
            self.kernel_info()
            with suppress(Empty):
                await self.iopub_channel.get_msg(timeout=0.1)
                return
        raise RuntimeError("it did not start")


class HostKernel(AsyncKernelManager):
    connection: Any = None

    def __init__(self, private: str) -> None:
        super().__init__(
            transport="ipc",
            ip=f"{private}/socket",
            connection_file=f"{private}/connection.json",
            kernel_spec_manager=ThisPython(),
            cache_ports=False,
            client_factory=Connection,
        )
        self.provisioner = self.guarded = Guarded(kernel_spec=self.kernel_spec, parent=self)

    def client(self, **options: Any) -> Any:
        self.connection = super().client(**options)
        return self.connection

    def stop(self, patience: float) -> None:
        """Ask it to exit, and kill it after `patience` seconds."""
        if child := self.guarded.child:
            if (
                self.connection
                and self.connection.channels_running
                and child.process.poll() is None
            ):
                self.connection.shutdown()
                with suppress(subprocess.TimeoutExpired):
                    child.process.wait(patience)
            child.stop()
        if self.connection:
            self.connection.stop_channels()
        run_sync(self.cleanup_resources)()


def execute(
    notebook: Json,
    parameters: Mapping[str, Any],
    cwd: Path,
    env: Mapping[str, str],
    orders: Orders,
    progress: Callable[[int, int], object],
) -> Execution:
    node = nbformat.from_dict(ipynb.without_outputs(notebook))
    node.metadata.papermill = {}
    for cell in node.cells:
        cell.metadata.setdefault("tags", [])
    if parameters:
        node = parameterize_notebook(node, parameters, kernel_name="python3", language="python")
    # Not TMPDIR: a socket's path cannot be longer than about 100 bytes.
    private = tempfile.mkdtemp(prefix="bugbook-", dir="/tmp")
    orders = replace(orders, records=f"{private}/records")
    execution, kernel, patience = Execution(node), HostKernel(private), 0
    with open(orders.records, "w+", encoding="utf-8") as sent:

        def after_cell(cell: Json, cell_index: int, **_: object) -> None:
            execution.records.setdefault(cell["id"], []).extend(
                map(records.parse, sent.readlines())
            )
            progress(cell_index + 1, len(node.cells))

        try:
            env = {**os.environ, **env, **orders.encoded(), "IPYTHONDIR": private}
            run_sync(kernel.start_kernel)(cwd=cwd, env=env)
            NBClientEngine.execute_notebook(
                node,
                "python3",
                progress_bar=False,
                execution_timeout=CELL_TIMEOUT,
                km=kernel,
                record_timing=False,
                on_cell_executed=after_cell,
            )
            patience = FINISH
        except (RuntimeError, TimeoutError) as error:
            execution.problem = f"the notebook's own kernel stopped: {one_line(str(error), 200)}"
        finally:
            kernel.stop(patience)
    for cell in node.cells:
        if "outputs" in cell:
            cell.outputs = _joined(cell.outputs)
    return execution


def _joined(outputs: list[Json]) -> list[Json]:
    """Text arrives in pieces that differ from run to run; neighbours become one."""
    joined: list[Json] = []
    for output in outputs:
        if joined and "name" in output and joined[-1].get("name") == output["name"]:
            joined[-1]["text"] += output["text"]
        else:
            joined.append(output)
    return joined
