"""Check the installation: show versions and devices, and test the loss kernels.

Each kernel is compared with a plain float64 implementation, and the exit status
is 1 if one fails. The first run is slower, because it compiles the kernels.

example:
  lfmmi doctor --device cuda:1
"""

from __future__ import annotations

import platform
from importlib import metadata

from lfmmi.cli.arguments import command_parser
from lfmmi.errors import InputError
from lfmmi.support.wording import counted

_PACKAGES = ("lfmmi", "torch", "numpy", "numba", "triton", "pytorch-lightning", "lhotse")


def main(argv: list[str]) -> int:
    parser = command_parser("doctor", __doc__)
    parser.add_argument("--device", help="the device to test (default: the CPU, and any GPU)")
    parser.add_argument(
        "--backend", default="auto", help="the kernels: auto, cpu, triton or reference"
    )
    args = parser.parse_args(argv)

    from lfmmi.kernels import check_backend_name

    check_backend_name(args.backend)
    devices = _devices(args.device, args.backend)
    print(f"{'Python':<19}{platform.python_version()} on {platform.platform()}")
    for package in _PACKAGES:
        print(f"{package:<19}{_version(package)}")
    print(f"{'CUDA':<19}{_cuda_status()}")
    verdicts = [_check(device, args.backend) for device in devices]
    return 0 if all(verdicts) else 1


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _cuda_status() -> str:
    import torch

    if torch.version.cuda is None and torch.version.hip is None:
        return "none: this torch is built for the CPU"
    devices = counted(torch.cuda.device_count(), "device")
    return f"{torch.version.cuda or torch.version.hip}, {devices}"


def _devices(asked: str | None, backend: str) -> list[str]:
    import torch

    from lfmmi.kernels import resolve_backend

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    if asked is not None:
        if asked not in present:
            raise InputError(f"There is no device {asked!r}. torch sees: {', '.join(present)}.")
        return [asked]
    if backend == "cpu" or not gpus:
        resolve_backend(backend, "cpu")
        return ["cpu"]
    # A machine set up for the GPU alone need not have numba.
    gpu_only = backend == "triton" or _version("numba") == "not installed"
    return ["cuda"] if gpu_only else ["cpu", "cuda"]


def _describe(device: str) -> str:
    import torch

    if device == "cpu":
        capability = torch.backends.cpu.get_cpu_capability()
        return f"{platform.machine()}, {capability}, threads: {torch.get_num_threads()}"
    gpu = torch.cuda.get_device_properties(device)
    return f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 2**30:.0f} GiB"


def _check(device: str, backend: str) -> bool:
    from lfmmi.kernels import resolve_backend
    from lfmmi.kernels.selfcheck import run_checks

    backend = resolve_backend(backend, device)
    print(f"\nDevice {device} ({_describe(device)}), backend {backend}", flush=True)
    passed = True
    for outcome in run_checks(backend, device):
        print(
            f"  {'ok' if outcome.passed else 'FAILED':<8}{outcome.kernel:<36}{outcome}", flush=True
        )
        passed &= outcome.passed
    if not passed:
        print(
            'Use the reference backend here: backend="reference", or in training '
            "model.backend=reference. Please report this output."
        )
    return passed
