"""What a step asks of a GPU, with torch's `meta` device in its place."""

from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import pytorch_lightning as pl
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lfmmi import InputError
from lfmmi.data.batching.workers import cores_per_rank
from lfmmi.models.encoders.conformer import Conformer
from lfmmi.runs.config import TrainConfig
from lfmmi.runs.devices import with_device_defaults
from lfmmi.runs.folder import RunFolder
from lfmmi.runs.record import RunRecord
from lfmmi.runs.trainer import make_trainer
from lfmmi.training import SpeechModule
from lfmmi.training.callbacks.tf32 import TensorFloat32
from lfmmi.training.trainer import prepare_trainer
from lfmmi.training.update import Update
from tests.training.waits import CONFORMER, TDNNF, waits_in_each_update


class Waits(TorchDispatchMode):
    """Notes each copy to the host, which gives ones, and each copy from it that blocks.

    Whatever else needs a value, such as `nonzero`, fails on `meta` tensors.
    """

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        target = kwargs.get("device")
        if function is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            self.found.append("item")
            return False if args[0].dtype is torch.bool else 1
        if function is torch.ops.aten._to_copy.default and target and target != args[0].device:
            if args[0].is_meta:
                self.found.append("to the host")
                return torch.ones(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
            if not kwargs.get("non_blocking"):
                self.found.append("to the device")
        elif len({x.device for x in tree_leaves(args) if torch.is_tensor(x) and x.dim()}) > 1:
            self.found.append(str(function))
        return function(*args, **kwargs)


class Literals(TorchFunctionMode):
    """`torch.tensor(..., device=)` blocks too, and does not show as a copy."""

    def __init__(self, found):
        super().__init__()
        self.found = found

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function is torch.tensor and result.is_meta:
            self.found.append("a literal")
        return result


class Meta(pl.accelerators.CPUAccelerator):
    def setup_device(self, device):
        pass


@pytest.mark.parametrize(
    ("kind", "encoder", "accumulate"), [("chain", TDNNF, 2), ("ctc", CONFORMER, 1), ("lm", None, 1)]
)
def test_an_update_waits_for_the_device_once(tmp_path, monkeypatch, kind, encoder, accumulate):
    pytest.importorskip("triton")
    from lfmmi.kernels.triton.launch import Kernel

    for name in ("__call__", "repeat"):
        monkeypatch.setattr(Kernel, name, lambda *_: None)
    monkeypatch.setattr("lfmmi.kernels.resolve_backend", lambda *_: "triton")
    # It stands in for pinning, which needs CUDA.
    for module in ("losses.chain", "losses.ctc", "models.lm"):
        monkeypatch.setattr(f"lfmmi.{module}.to_device", lambda x, d: x.to(d, non_blocking=True))
    monkeypatch.setattr(SpeechModule, "cpu", lambda self: self)
    strategy = pl.strategies.SingleDeviceStrategy("meta", accelerator=Meta())
    model = {"kind": kind, "encoder": encoder} if encoder else {"kind": kind, "dim": 8}
    with Waits() as waits, Literals(waits.found):
        found = waits_in_each_update(tmp_path, model, waits.found, accumulate, strategy=strategy)
    assert found == [["to the host"]] * 3


def test_the_conformer_keeps_out_of_cudnn_s_attention():
    encoder, enabled = Conformer(8, dim=8, layers=1, heads=2), []
    encoder.blocks[0].attention.register_forward_hook(
        lambda *_: enabled.append(torch.backends.cuda.cudnn_sdp_enabled())
    )
    encoder(torch.randn(2, 9, 8), torch.tensor([9, 5]))
    assert enabled == [False] and torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("end", ["on_train_batch_end", "on_exception"])
def test_tf32_lasts_for_a_training_step(end):
    callback = TensorFloat32()
    callback.on_train_batch_start()
    within = torch.backends.cuda.matmul.allow_tf32
    getattr(callback, end)()
    assert within and not torch.backends.cuda.matmul.allow_tf32


def settings_of(run_dir, trainer):
    return {"run_dir": str(run_dir), "cache_dir": "", "data": {}, "model": {}, "trainer": trainer}


def chosen(run_dir, gigabytes, **trainer):
    gpu = SimpleNamespace(total_memory=gigabytes * 1e9)
    cuda = {"is_available": lambda: gigabytes > 0, "get_device_properties": lambda _: gpu}
    with mock.patch.multiple(torch.cuda, **cuda):
        config = with_device_defaults(TrainConfig.parse(settings_of(run_dir, trainer)))
    settings = config.settings
    assert config.data.loader.default_max_frames == settings["loader"].get(
        "default_max_frames", 5000
    )
    return settings["trainer"]["precision"], settings["loader"].get("default_max_frames")


def test_a_gpu_gets_its_own_precision_and_batches(tmp_path):
    assert chosen(tmp_path, 80) == ("auto", 20_000)
    assert chosen(tmp_path, 8) == ("auto", None)
    assert chosen(tmp_path, 80, precision="32-true") == ("32-true", 20_000)
    assert chosen(tmp_path, 0) == chosen(tmp_path, 80, accelerator="cpu") == ("32-true", None)


def test_a_run_keeps_the_choices_of_its_first_start(tmp_path):
    assert chosen(Path(__file__).parents[1] / "fixtures/run-v1/stopped", 80) == ("32-true", None)
    on_gpu = settings_of(tmp_path, {"precision": "auto"})
    RunFolder(tmp_path).store(RunRecord(on_gpu | {"loader": {"default_max_frames": 20_000}}))
    assert chosen(tmp_path, 0) == ("auto", 20_000)


@pytest.mark.filterwarnings("ignore:GPU available but not used")
def test_apple_silicon_trains_on_its_cpu(monkeypatch):
    for package in ("pytorch_lightning", "lightning_fabric"):
        available = staticmethod(lambda: True)
        monkeypatch.setattr(f"{package}.accelerators.mps.MPSAccelerator.is_available", available)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert make_trainer({"accelerator": "auto"}).strategy.root_device.type == "cpu"
    with pytest.raises(InputError, match="accelerator=cpu"):
        prepare_trainer(pl.Trainer(logger=False))


def test_ddp_is_built_on_the_default_stream(monkeypatch):
    trainer = make_trainer({"accelerator": "cpu", "devices": 2, "strategy": "ddp"})
    monkeypatch.setattr(trainer.strategy, "determine_ddp_device_ids", lambda: [0])
    monkeypatch.setattr(torch.cuda, "Stream", mock.Mock(side_effect=AssertionError))
    with mock.patch("lfmmi.training.compat.DistributedDataParallel") as ddp:
        trainer.strategy._setup_model(model := torch.nn.Linear(1, 1))
    ddp.assert_called_once_with(model, device_ids=[0])


def test_an_update_s_sums_need_no_barrier():
    with mock.patch.multiple(
        torch.distributed, all_reduce=mock.DEFAULT, barrier=mock.DEFAULT
    ) as calls:
        Update().reduce(torch.device("cpu"), ranks=2, stop=True)
    assert calls["all_reduce"].call_args.args[0].tolist() == [0, 0, 1]
    assert not calls["barrier"].called


def test_ranks_share_the_cores_unless_slurm_has_divided_them(monkeypatch):
    monkeypatch.setattr("lfmmi.data.batching.workers.usable_cores", lambda: 8)
    monkeypatch.delenv("SLURM_STEP_ID", raising=False)
    assert [cores_per_rank(ranks) for ranks in (1, 4, 16)] == [8, 2, 1]
    monkeypatch.setenv("SLURM_STEP_ID", "0")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "8")
    assert cores_per_rank(4) == 8
