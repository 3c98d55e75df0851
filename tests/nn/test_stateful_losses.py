"""Two workers must end where one that saw both batches does."""

import torch
import torch.distributed as dist
from torch.testing import assert_close

from raydet.nn.mcm_loss import MCMLoss
from raydet.nn.slide_loss import EMASlideLoss


def states_after_a_step(rows):
    torch.manual_seed(0)
    metric, slide = MCMLoss(3, 4), EMASlideLoss()
    embeddings, labels, ious = torch.randn(7, 4), torch.tensor([0, 0, 0, 0, 0, 1, 1]), torch.rand(7)
    metric(embeddings[rows], labels[rows])
    slide.note(ious[rows])
    metric.after_step()
    slide.after_step()
    return metric.state_dict() | slide.state_dict()


def worker(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.save(states_after_a_step(slice(2, None) if rank else slice(2)), folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_workers_agree_with_a_single_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.start_processes(worker, (tmp_path,), nprocs=2, start_method="fork")
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first, states_after_a_step(slice(None)))
