"""Starting and stopping the endpoint."""

import logging
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray.serve

from raydet.cluster.resources import cluster_nodes
from raydet.cluster.start import connected
from raydet.errors import UserError
from raydet.inference.manifest import read_manifest
from raydet.serving.graph import build_graph

log = logging.getLogger(__name__)


@contextmanager
def serve(bundle: Path | str, host: str = "127.0.0.1", port: int = 8000) -> Iterator[str]:
    """Serve a bundle for the length of the block, and yield its URL. Port 0 takes any free port."""
    bundle = Path(bundle)
    manifest = read_manifest(bundle)
    try:
        with socket.create_server((host, port)) as trial:
            port = trial.getsockname()[1]
    except OSError as error:
        raise UserError(
            f"cannot listen on {host}:{port} ({error.strerror}). Choose another --host or --port."
        ) from None
    log.info("Loading %s", ", ".join(manifest.members))
    with connected():
        logs = {"log_level": "ERROR", "enable_access_log": False}
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        ray.serve.start(http_options={"host": host, "port": port}, logging_config=logs)
        try:
            node = cluster_nodes()[0]
            try:
                ray.serve.run(
                    build_graph(bundle.resolve(), manifest, node.cpus, node.gpus), logging_config=logs
                )
            except RuntimeError as error:  # Serve passes on a replica's exception only as text
                if refusal := re.search(r"raydet\.errors\.UserError: (.*)", str(error)):
                    raise UserError(refusal[1]) from None
                raise
            yield f"http://{host}:{port}"
        finally:
            ray.serve.shutdown()
