"""No GPU is needed: the programs and the driver are stand-ins that answer in their documented formats."""

import json
from types import SimpleNamespace

import pynvml
import pytest

from receipt.pins import accelerators, system
from tests.pins.stand_ins import write_files


@pytest.fixture
def printing(monkeypatch):
    monkeypatch.setattr(accelerators, "nvml_devices", lambda: (None, []))
    outputs = {}
    monkeypatch.setattr(system, "output_of", lambda command: outputs.get(command[0].replace("-", "_")))
    return outputs.update


def listed():
    return [tuple(card.values()) for card in accelerators.accelerators()]


def test_each_vendors_program(printing):
    rocm = {
        "card0": {"Card Series": "Instinct MI300X", "VRAM Total Memory (B)": "206141652992"},
        "system": {"Driver version": "6.8.5"},
    }
    apple = {"sppci_model": "Apple M3 Max", "sppci_cores": "40", "spdisplays_mtlgpufamilysupport": "spdisplays_metal3"}
    printing(
        nvidia_smi="NVIDIA H100, 570.86, 81559\nNVIDIA GB10, 580.1, [N/A]",
        rocm_smi="WARNING: idle\n" + json.dumps(rocm),
        system_profiler=json.dumps({"SPDisplaysDataType": [apple]}),
    )
    assert listed() == [
        ("NVIDIA", "NVIDIA H100", "570.86", 81559 << 20),
        ("NVIDIA", "NVIDIA GB10", "580.1", None),
        ("AMD", "Instinct MI300X", "6.8.5", 206141652992),
        ("Apple", "Apple M3 Max, 40 GPU cores", "metal3", None),
    ]


@pytest.mark.parametrize("wrapped", [True, False])
def test_twelve_amd_cards(printing, monkeypatch, tmp_path, wrapped):
    card = {
        "asic": {"market_name": "MI300X"},
        "vram": {"size": {"value": 196592, "unit": "MB"}},
        "driver": {"name": "amdgpu", "version": "6.19"},
    }
    cards = [card] * 11 + [card | {"vram": "N/A"}]
    printing(amd_smi=json.dumps({"gpu_data": cards} if wrapped else cards, indent=4))
    assert listed() == [("AMD", "MI300X", "6.19", 196592 << 20)] * 11 + [("AMD", "MI300X", "6.19", None)]
    write_files(tmp_path, {f"sys/class/drm/card{number}/device/mem_info_vram_used": "5\n" for number in range(12)})
    monkeypatch.setattr(accelerators, "AMD_MEMORY_FILES", f"{tmp_path}{accelerators.AMD_MEMORY_FILES}")
    assert accelerators.used_bytes() == 60


def test_nvml_with_an_h100_and_a_gb10(printing, monkeypatch):
    def memory(device):
        if device == "GB10":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return SimpleNamespace(total=80, used=30)

    processes = [SimpleNamespace(usedGpuMemory=amount) for amount in (400, 500)]
    monkeypatch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: "570.86")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetName", str)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", memory)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda _: processes)
    monkeypatch.setattr(accelerators, "nvml_devices", lambda: (pynvml, ["H100", "GB10"]))
    assert listed() == [("NVIDIA", "H100", "570.86", 80), ("NVIDIA", "GB10", "570.86", None)]
    assert accelerators.used_bytes() == 930


def test_unexpected_output_loses_only_that_vendors_cards(printing):
    printing(nvidia_smi="NVIDIA H100, 570.86, 1", amd_smi="[1]", rocm_smi='{"card0": 1}')
    assert listed() == [("NVIDIA", "NVIDIA H100", "570.86", 1 << 20)]
    gaps = []
    system.note_failures(SimpleNamespace(unavailable=lambda what, why: gaps.append(what)))
    assert gaps == ["the list of AMD cards from amd-smi", "the list of AMD cards from rocm-smi"]


@pytest.mark.parametrize(
    ("market", "board", "name"),
    [
        ("AMD Radeon Graphics", "AMD Instinct MI300X OAM", "AMD Instinct MI300X OAM"),
        ("0x74a1", "Aqua Vanjaram [Instinct MI300X]", "Aqua Vanjaram [Instinct MI300X]"),
        ("AMD Instinct MI308X", "AMD Instinct MI300X OAM", "AMD Instinct MI308X"),
        ("AMD Radeon Graphics", "N/A", "AMD Radeon Graphics"),
    ],
)
def test_an_amd_card_has_its_product_name(printing, market, board, name):
    printing(amd_smi=json.dumps([{"asic": {"market_name": market}, "board": {"product_name": board}}]))
    assert listed() == [("AMD", name, None, None)]
