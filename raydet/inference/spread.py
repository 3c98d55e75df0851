"""Prediction over a cluster, with Ray Data. Nodes read the images; the bundle comes from the driver."""

import logging
import math
import pickle
import tempfile
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import ray
import ray.data

from raydet import remote
from raydet.cluster.resources import Scaling, cluster_nodes, counted, offered_nodes, say_if_waiting
from raydet.errors import UserError
from raydet.inference.bundle import Bundle
from raydet.inference.predict import Options, Result, results
from raydet.storage import Location, check_visible, is_remote

log = logging.getLogger(__name__)

FILES_PER_TASK = 16
CPUS_EACH = 4  # at most: every worker holds a copy of the bundle


def spread(
    bundle: Path, load: Callable[..., Bundle], files: Mapping[str, Location], options: Options, device: str
) -> Iterator[Result | UserError]:
    """As `inference.predict.results`, and in the same order. Each worker calls `load` on a copy of `bundle`.

    Ray must be connected.
    """
    shared = list(islice((Path(file) for file in files.values() if not is_remote(file)), 1))
    nodes = offered_nodes(on_cluster=True, device=device)
    gpus = min(max(node.gpus for node in nodes), 1)
    cpus = min(
        (node.cpus // max(node.gpus, 1) for node in nodes if node.cpus and node.gpus >= gpus), default=1
    )
    scaling, tasks = Scaling(1, max(min(cpus, CPUS_EACH), 1), gpus), math.ceil(len(files) / FILES_PER_TASK)
    if not (workers := min(scaling.copies(nodes), tasks)):
        raise UserError("The cluster has no CPUs to predict on. Add a node.")
    present = scaling.copies(cluster_nodes())
    log.info("Predicting on up to %s, each with %s", counted(workers, "worker"), scaling)
    say_if_waiting(scaling)

    context = ray.data.DataContext.get_current().copy()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    content = ray.put({file.name: file.read_bytes() for file in bundle.iterdir() if file.is_file()})
    with ray.data.DataContext.current(context):
        items = [{"file": pickle.dumps(item)} for item in files.items()]
        answers = ray.data.from_items(items, override_num_blocks=tasks).map_batches(
            Worker,
            fn_constructor_args=([content], load, shared, options),
            batch_size=len(files) // tasks,  # a block's least, so that none waits to be joined to another
            compute=ray.data.ActorPoolStrategy(
                min_size=1, initial_size=max(min(present, workers), 1), max_size=workers
            ),
            num_cpus=scaling.cpus,
            num_gpus=scaling.gpus,
        )
        for row in answers.iter_rows():
            if row["fatal"]:
                raise pickle.loads(row["result"])
            yield pickle.loads(row["result"])


class Worker:
    def __init__(
        self,
        content: list[ray.ObjectRef],
        load: Callable[..., Bundle],
        shared: list[Path],
        options: Options,
    ) -> None:
        # An exception here would reach the user as a traceback, and only after several tries.
        self.options, self.mistake = options, None
        with tempfile.TemporaryDirectory(prefix="raydet-") as folder:
            for name, data in ray.get(content[0]).items():
                Path(folder, name).write_bytes(data)
            try:
                check_visible(shared)
                self.bundle = load(folder, device="auto" if ray.get_gpu_ids() else "cpu")
            except UserError as error:
                self.mistake = UserError(str(error).replace(folder, "the bundle, on a worker"))

    def __call__(self, batch: dict[str, Any]) -> Iterator[dict[str, list[Any]]]:
        files = list(map(pickle.loads, batch["file"]))
        for _, file in files:
            if is_remote(file):
                remote.trust(file)
        for result in [self.mistake] if self.mistake else results(self.bundle, files, self.options):
            yield {"result": [pickle.dumps(result)], "fatal": [bool(self.mistake)]}
