"""No GPU is needed: NVML and amd-smi are stand-ins that answer in their documented formats."""

import json
import time
from types import SimpleNamespace

import psutil
import pynvml
import pytest

from receipt.auditors.run.sensors import SENSOR_NAMES
from receipt.journal.sink import Discard
from receipt.pins import system
from receipt.pins.sensors import host, nvidia, sampler
from receipt.pins.sensors.amd import AmdSensors
from receipt.schemas import limits
from receipt.schemas.validation import violation
from tests.pins.stand_ins import write_files


def unsupported(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


def driver(reasons=(0,), xids=()):
    """Only functions that NVIDIA's bindings really have, which answer to their real constants."""
    reasons, xids = list(reasons), list(xids)
    errors = {
        (pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_VOLATILE_ECC): 7,
        (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC): 2,
    }
    functions = {
        "DeviceGetTemperature": lambda _, sensor: {pynvml.NVML_TEMPERATURE_GPU: 61}[sensor],
        "DeviceGetClockInfo": lambda _, clock: {pynvml.NVML_CLOCK_SM: 1980, pynvml.NVML_CLOCK_MEM: 2619}[clock],
        "DeviceGetPowerUsage": lambda _: 698_449,
        "DeviceGetEnforcedPowerLimit": lambda _: 700_000,
        "DeviceGetUtilizationRates": lambda _: pynvml.c_nvmlUtilization_t(gpu=97),
        "DeviceGetCurrentClocksEventReasons": unsupported,
        "DeviceGetCurrentClocksThrottleReasons": lambda _: reasons.pop(0) if reasons[1:] else reasons[0],
        "DeviceGetTotalEccErrors": lambda _, *which: errors[which],
        "DeviceGetCurrPcieLinkWidth": lambda _: 16,
        "DeviceGetComputeRunningProcesses": lambda _: [SimpleNamespace(pid=pid) for pid in (5, 6)],
        "EventSetCreate": object,
        "DeviceRegisterEvents": lambda _, kinds, events: {pynvml.nvmlEventTypeXidCriticalError: None}[kinds],
        "EventSetWait": lambda *_: pynvml.c_nvmlEventData_t(eventData=xids.pop(0)) if xids else unsupported(),
    }
    assert all(hasattr(pynvml, f"nvml{name}") for name in functions)
    return SimpleNamespace(NVMLError=pynvml.NVMLError, **{f"nvml{name}": call for name, call in functions.items()})


def test_an_nvidia_card_at_its_power_cap():
    sensors = nvidia.NvidiaSensors(driver([pynvml.nvmlClocksEventReasonSwPowerCap], xids=[48, 63]), ["card"])
    values = [61, 1980, 2619, 698.4, 700, 97, 1, 0, 0, 7, 2, 16, 48, 2, 1]
    assert sensors.read({5}) == {"gpu0": dict(zip(SENSOR_NAMES, values, strict=True))}
    assert sensors.read({5})["gpu0"]["xid"] == 0


@pytest.mark.parametrize(
    ("reasons", "slowed"),
    [
        ([pynvml.nvmlClocksEventReasonHwSlowdown], 1),
        ([pynvml.nvmlClocksEventReasonHwSlowdown, 0], 0),
        ([pynvml.nvmlClocksEventReasonHwThermalSlowdown, 0], 1),
        ([pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown, 0], 1),
        ([pynvml.nvmlClocksEventReasonSwThermalSlowdown], 0),
    ],
)
def test_hardware_slowdown_is_told_from_a_change_of_clock(reasons, slowed):
    assert nvidia.NvidiaSensors(driver(reasons), ["card"]).read(())["gpu0"]["hardware_slowdown"] == slowed


def test_what_a_card_does_not_support_is_null():
    silent = SimpleNamespace(**dict.fromkeys(vars(driver()), unsupported) | {"NVMLError": pynvml.NVMLError})
    assert nvidia.NvidiaSensors(silent, ["card"]).read(()) == {"gpu0": dict.fromkeys(SENSOR_NAMES)}


def test_an_mi300x_beside_an_older_card(monkeypatch):
    mi300x = {
        "gpu": 0,
        "usage": {"gfx_activity": {"value": 0, "unit": "%"}},
        "power": {"socket_power": {"value": 239.5, "unit": "W"}, "throttle_status": "N/A"},
        "clock": {"gfx_0": {"clk": {"value": 2100, "unit": "MHz"}}, "mem_0": {"clk": "900 MHz"}},
        "temperature": {"edge": "N/A", "hotspot": {"value": 46, "unit": "C"}},
        "pcie": {"width": 16},
        "ecc": {"total_correctable_count": 3, "total_uncorrectable_count": 0},
        "throttle": {
            "prochot_accumulated": 4,
            "prochot_violation_status": "NOT ACTIVE",
            "ppt_violation_status": "ACTIVE",
        },
    }
    older = {"gpu": 1, "temperature": {"edge": {"value": 30, "unit": "C"}}, "ecc": "N/A", "throttle": "N/A"}
    listed = {0: {"pid": 5}, 1: "No running processes detected"}
    said = {
        "metric": {"gpu_data": [mi300x, older]},
        "process": [{"gpu": gpu, "process_list": [{"process_info": info}]} for gpu, info in listed.items()],
    }
    monkeypatch.setattr(system, "output_of", lambda command: json.dumps(said[command[1]]))
    sensors = AmdSensors(first_index=2)
    cards = sensors.read({5})
    assert list(cards["gpu2"].values()) == [46, 2100, 900, 239.5, 0, 1, None, 0, 3, 0, 16, 1, 1]
    assert cards["gpu2"].keys() <= SENSOR_NAMES.keys()
    known = {name: value for name, value in cards["gpu3"].items() if value is not None}
    assert known == {"temperature_c": 30, "processes": 0, "engine_processes": 0}
    mi300x["throttle"]["prochot_accumulated"] = 5  # it came and went between two readings
    assert [sensors.read({5})["gpu2"]["hardware_slowdown"] for _ in range(2)] == [1, 0]


def test_the_processor_and_its_memory(monkeypatch, tmp_path):
    chips = {"nvme": [SimpleNamespace(current=80)], "k10temp": [SimpleNamespace(current=c) for c in (55.5, 61)]}
    monkeypatch.setattr(psutil, "sensors_temperatures", lambda: chips, raising=False)
    monkeypatch.setattr(psutil, "cpu_freq", lambda: None, raising=False)
    write_files(tmp_path, {"mc0/ue_count": "1\n", "mc1/ue_count": "2\n"})
    monkeypatch.setattr(host, "MEMORY_CONTROLLERS", f"{tmp_path}/mc*")
    assert host.HostSensors().read(()) == {
        "cpu": {"temperature_c": 61, "clock_mhz": None, "busy_percent": None},
        "memory": {"corrected_errors": None, "uncorrected_errors": 3},
    }


class Simulated(Discard):
    """A run on a simulated clock, whose one source gives what `values` makes of the time."""

    def __init__(self, monkeypatch, values, hours, cost_s=0.0):
        super().__init__()
        self.time_s, self.spent_s, self.kept, self._values, self._cost_s = 0, 0.0, [], values, cost_s
        monkeypatch.setattr(
            sampler, "time", SimpleNamespace(thread_time=lambda: self.spent_s, monotonic=time.monotonic)
        )
        reader = sampler.Sampler(self, [self], set)
        for self.time_s in range(hours * 3600):
            reader.read()

    def now(self):
        return self.time_s

    def read(self, _pids):
        self.spent_s += self._cost_s
        return {"gpu0": self._values(self.time_s)}

    def _write_note(self, note):
        self.kept.append(note.to_json())


def test_eight_hours_of_64_nodes_fit_in_a_bundle_and_a_brief_fault_is_kept(monkeypatch):
    run = Simulated(monkeypatch, lambda time_s: {"hardware_slowdown": int(time_s == 25_000), "xid": 2**64 - 1}, hours=8)
    assert [event["t_s"] for event in run.kept if event["devices"]["gpu0"]["hardware_slowdown"]] == [25_000]
    assert (violation("event", run.kept[-1]), run.kept[-1]["devices"]["gpu0"]["xid"]) == (None, None)
    eight_cards = run.kept[-1] | {"devices": nvidia.NvidiaSensors(driver(), ["card"] * 8).read(())}
    assert 64 * len(run.kept) * (len(repr(eight_cards)) + limits.RECORD_COST_BYTES) < limits.KEPT_BYTES / 2


def test_a_costly_source_is_read_less_often(monkeypatch):
    assert 0.005 < Simulated(monkeypatch, lambda _: {}, hours=1, cost_s=0.4).spent_s / 3600 < 0.01
