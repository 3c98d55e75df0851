"""Local paths on a cluster: every node must see them, and results must outlast the job."""

from collections.abc import Sequence
from pathlib import Path

import ray

from raydet.cluster.messages import result_of
from raydet.cluster.private import in_ray_job
from raydet.errors import UserError
from raydet.storage import Location, check_visible_here, is_remote


def check_lasting(out: Location) -> None:
    if in_ray_job() and not is_remote(out) and "working_dir_files" in Path(out).resolve().parts:
        raise UserError(
            f"{out}: lies in the job's working directory, which Ray deletes. "
            "Give an absolute path on shared storage, or a URL such as s3://."
        )


def check_visible(paths: Sequence[Path]) -> None:
    """On every node that can take a worker. One that joins later checks for itself."""
    hosts = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    if paths and set(hosts) - {ray.get_runtime_context().get_node_id()}:
        look = ray.remote(num_cpus=0)(check_visible_here)
        for task in [look.options(label_selector={"ray.io/node-id": host}).remote(paths) for host in hosts]:
            result_of(task)
