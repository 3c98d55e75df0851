"""Each member on its own Ray Train worker group, side by side as far as resources allow."""

from collections.abc import Sequence

import ray

from raydet.cluster.board import Board
from raydet.cluster.resources import Share, allocate, cluster_nodes, fit_together, possible_nodes
from raydet.cluster.visibility import check_visible
from raydet.errors import UserError
from raydet.training.job import Job


def train_members(jobs: Sequence[Job]) -> None:
    """Run prepared jobs to their end, starting them in order. Ray must be connected."""
    check_visible(jobs[0].shared_files())
    nodes = possible_nodes()
    shares = allocate({job.name: job.resources for job in jobs}, nodes)
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    launcher = ray.remote(num_cpus=0, max_concurrency=len(jobs), label_selector=here)(Launcher).remote()
    waiting, running = list(jobs), dict[ray.ObjectRef, Job]()
    try:
        with Board(jobs) as board:
            while waiting or running:
                # Ray would queue them too, but every queued trainer holds several processes.
                for job in list(waiting):
                    if fit_together([shares[other.name] for other in [*running.values(), job]], nodes):
                        waiting.remove(job)
                        board.start(job, shares[job.name])
                        running[launcher.fit.remote(job, shares[job.name])] = job
                for ended in ray.wait(list(running), timeout=1)[0]:
                    if mistake := ray.get(ended):
                        raise mistake
                    board.finish(running.pop(ended))
                present = cluster_nodes()
                for job in running.values():
                    board.refresh(job, None if shares[job.name].copies(present) else shares[job.name])
    finally:
        ray.kill(launcher)


class Launcher:
    """`fit` blocks and cannot be cancelled. In an actor of its own, killing that stops every member."""

    def fit(self, job: Job, share: Share) -> UserError | None:
        from raydet.cluster.workers import fit  # the driver has no need of Ray Train

        try:
            fit(job, share)
        except UserError as mistake:
            return mistake  # if raised, it would arrive wrapped in a traceback
        return None
