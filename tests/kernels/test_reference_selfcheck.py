"""Choosing a backend, checking it against the reference, and `lfmmi doctor`."""

import sys

import pytest
import torch

from lfmmi import InputError
from lfmmi.cli import doctor
from lfmmi.kernels import cpu, get_backend, resolve_backend
from lfmmi.kernels.interface import DenseOccupancy, Sums
from lfmmi.kernels.selfcheck import check_backend, run_checks


def test_auto_follows_the_device():
    found = [resolve_backend("auto", device) for device in ("cpu", "cuda:1", "xla")]
    assert found == ["cpu", "triton", "reference"]


@pytest.mark.parametrize(("name", "device"), [("cpu", "cuda"), ("triton", "cpu"), ("numba", "cpu")])
def test_a_backend_that_cannot_run_is_refused(name, device, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(InputError, match="auto"):
        get_backend(name, device)


def test_a_missing_compiler_is_named(monkeypatch):
    compiled = ("lfmmi.kernels.cpu", "lfmmi.support.jit")
    for module in [name for name in sys.modules if name.startswith(compiled)]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.raises(InputError, match=r"needs numba.*reference"):
        get_backend("auto", "cpu")


def test_the_quick_check_passes_and_draws_no_random_number():
    before = torch.get_rng_state()
    check_backend("auto", "cpu")
    assert torch.equal(torch.get_rng_state(), before)


def spoil_total(total, values):
    return Sums(total + 0.01, DenseOccupancy(values))


def spoil_gradient(total, values):
    values[0, 0, 0] = torch.nan
    return Sums(total, DenseOccupancy(values))


def crash(total, values):
    raise RuntimeError("no C compiler")


@pytest.mark.parametrize("fault", [spoil_total, spoil_gradient, crash])
def test_a_faulty_kernel_is_named_with_the_backend_to_use(fault, monkeypatch):
    sound = cpu.denominator_sums

    def faulty(*args, **kwargs):
        total, occupancy = sound(*args, **kwargs)
        return fault(total, occupancy.scaled(torch.ones(len(total))))

    monkeypatch.setattr(cpu, "denominator_sums", faulty)
    assert [each.passed for each in run_checks("cpu", "cpu", quick=True)] == [
        False,
        True,
        True,
        True,
    ]
    with pytest.raises(InputError, match=r"denominator.*model\.backend=reference"):
        check_backend("auto", "cpu")


@pytest.mark.parametrize("name", ["transducer_arcs", "transducer_sums", "transducer_gradient"])
def test_each_of_the_transducer_s_kernels_is_checked(name, monkeypatch):
    sound = getattr(cpu, name)

    def faulty(*args, **kwargs):
        result = sound(*args, **kwargs)
        return result * 1.01 if torch.is_tensor(result) else (result[0] * 1.01, result[1])

    monkeypatch.setattr(cpu, name, faulty)
    with pytest.raises(InputError, match="transducer"):
        check_backend("auto", "cpu")


@pytest.mark.slow
def test_doctor_reports_versions_and_each_kernel(monkeypatch, capsys):
    monkeypatch.setattr(cpu, "viterbi", lambda *args: crash(None, None))
    assert doctor.main(["--device", "cpu"]) == 1
    report = capsys.readouterr().out
    assert torch.__version__.split("+")[0] in report
    assert "backend cpu" in report
    assert (report.count("  ok  "), report.count("FAILED")) == (10, 1)
    assert "no C compiler" in report
    monkeypatch.undo()
    assert doctor.main(["--device", "cpu"]) == 0


def test_doctor_refuses_a_device_that_is_not_there():
    with pytest.raises(InputError, match="cuda:99"):
        doctor.main(["--device", "cuda:99"])
