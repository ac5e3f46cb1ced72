"""A CUDA driver with no device behind it.

Triton binds arguments, specialises and compiles as it would on a GPU, and launches are recorded
instead of run. With tensors on torch's `meta` device, which have sizes but no values, a launcher
can be run at full size, and fails if it ever waits for a result.
"""

from types import SimpleNamespace
from typing import NamedTuple

import triton
from triton.backends.compiler import GPUTarget


class Launch(NamedTuple):
    name: str
    grid: tuple
    arguments: tuple


class Driver:
    def __init__(self, arch):
        self.arch = arch
        self.launches = []
        self.utils = SimpleNamespace(
            load_binary=lambda *_: ("module", "function", 0, 0, 1024),
            unload_module=lambda *_: None,
            get_device_properties=lambda _: {"max_shared_mem": 48 << 10},
        )
        triton.runtime.driver.set_active(self)

    def get_current_device(self):
        return self.arch  # Triton keeps each device's kernels apart.

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.arch, 32)

    def launcher_cls(self, source, metadata):
        def launch(*args):
            # After the grid come the stream, the function, two kinds of metadata and two hooks.
            arguments = args[9:]
            assert len(arguments) == len(source.fn.arg_names)
            kinds = zip(arguments, source.signature.values(), strict=True)
            passed = [argument for argument, kind in kinds if kind != "constexpr"]
            triton.runtime.driver.active.launch(metadata, args[:3], passed)

        return launch

    def launch(self, metadata, grid, arguments):
        described = tuple(getattr(each, "shape", each) for each in arguments)
        self.launches.append(Launch(metadata.name, grid, described))

    def specialisations(self, kernel):
        return list(kernel.jit.device_caches[self.arch][0].values())
