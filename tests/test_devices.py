import subprocess
import sys

import pytest
import torch

from raydet import devices
from raydet.devices import has_kernels, pick_device, pick_gpus
from raydet.errors import UserError


def test_the_module_imports_no_torch():
    code = "import sys, raydet.devices as d; d.check_device('cuda:1'); d.pick_gpus('cpu')"
    assert subprocess.run([sys.executable, "-c", f"{code}; sys.exit('torch' in sys.modules)"]).returncode == 0


def test_a_light_install_keeps_to_the_cpu_beside_a_gpu_and_pytorch(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "DRIVERS", [tmp_path])
    assert devices.may_be_gpu("auto")
    monkeypatch.setitem(sys.modules, "mmrotate", None)
    assert not devices.may_be_gpu("auto")


def test_auto_picks_a_gpu_if_there_is_one_and_it_computes(caplog):
    device = pick_device()
    assert (device.type == "cuda") == torch.cuda.is_available()
    assert torch.ones(3, device=device).sum() == 3
    assert not caplog.text
    assert pick_device("cpu") == torch.device("cpu")


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "CUDA", "0", "", "cuda:999"])
def test_what_is_no_device_is_refused(name):
    with pytest.raises(UserError, match=f"--device {name}: "):
        pick_device(name)


@pytest.mark.parametrize("built", [50, 60, 70, 75, 80, 86, 90, 100, 120])
@pytest.mark.parametrize("gpu", [37, 52, 53, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 120])
def test_kernels_fit_the_gpus_that_torch_says(built, gpu):
    assert has_kernels(
        divmod(gpu, 10), [f"sm_{built}"], torch.version.cuda or "13.0"
    ) == torch.cuda._code_compatible_with_device(gpu, built)


def test_ptx_runs_on_later_gpus_only():
    assert has_kernels((12, 0), ["sm_75", "compute_90"])
    assert not has_kernels((6, 1), ["sm_75", "compute_90"])


def test_an_unusable_gpu_gives_one_message_and_the_cpu(monkeypatch, caplog):
    monkeypatch.setattr(devices, "_faults", lambda: ["it is too old"] * 2)
    assert [pick_device(), pick_device()] == [torch.device("cpu")] * 2
    [message] = caplog.messages
    assert message.startswith("it is too old, so raydet uses the CPU.")
    for name in "cuda", "cuda:1":
        with pytest.raises(UserError, match=f"--device {name}: it is too old"):
            pick_device(name)


def test_an_unusable_gpu_is_passed_over(monkeypatch):
    monkeypatch.setattr(devices, "_faults", lambda: ["it is too old", None, None])
    assert [pick_gpus(name) for name in ("auto", "cuda", "cuda:2", "cpu")] == [[1, 2], [1, 2], [2], []]
