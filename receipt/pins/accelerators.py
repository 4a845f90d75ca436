"""GPUs and their drivers: NVIDIA through NVML, AMD through rocm-smi, Apple through system_profiler."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from functools import lru_cache
from glob import glob
from typing import Any

from receipt.pins import system

NVIDIA_SMI = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader,nounits"]
ROCM_SMI = ["rocm-smi", "--showproductname", "--showdriverversion", "--showmeminfo", "vram", "--json"]


def _card(vendor: str, name: str, driver: str | None, memory_bytes: int | None) -> dict[str, Any]:
    return {"vendor": vendor, "name": name, "driver": driver, "memory_bytes": memory_bytes}


def _json(text: str | None) -> Any:
    with suppress(ValueError):
        return json.loads((text or "")[(text or "").find("{") :])
    return {}


@lru_cache(maxsize=1)
def _nvml() -> tuple[Any, list[Any]]:
    """The library and its devices. A node may lack the library, and most machines lack the driver."""
    try:
        import pynvml
    except ImportError:
        return None, []
    try:
        pynvml.nvmlInit()
        return pynvml, [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:
        return None, []


def _nvml_memory(nvml: Any, device: Any, field: str) -> int | None:
    with suppress(nvml.NVMLError):  # unified memory has no such figure
        return int(getattr(nvml.nvmlDeviceGetMemoryInfo(device), field))
    return None


def _nvidia() -> list[dict[str, Any]]:
    nvml, devices = _nvml()
    if devices:
        with suppress(nvml.NVMLError):
            driver = nvml.nvmlSystemGetDriverVersion()
            return [_card("NVIDIA", nvml.nvmlDeviceGetName(d), driver, _nvml_memory(nvml, d, "total")) for d in devices]
    rows = re.findall(r"^(.+), (.+), (.+)$", system.output_of(NVIDIA_SMI) or "", re.MULTILINE)
    return [_card("NVIDIA", name, driver, int(mib) << 20 if mib.isdigit() else None) for name, driver, mib in rows]


def _amd() -> list[dict[str, Any]]:
    listing = _json(system.output_of(ROCM_SMI))
    driver = listing.get("system", {}).get("Driver version")
    cards = []
    for label, fields in listing.items():
        if label.startswith("card"):
            card = {key.lower(): str(value) for key, value in fields.items()}  # releases differ in case
            memory = card.get("vram total memory (b)", "")
            cards.append(
                _card("AMD", card.get("card series", label), driver, int(memory) if memory.isdigit() else None)
            )
    return cards


def _apple() -> list[dict[str, Any]]:
    cards = []
    for gpu in _json(system.output_of(["system_profiler", "-json", "SPDisplaysDataType"])).get(
        "SPDisplaysDataType", []
    ):
        cores = f", {gpu['sppci_cores']} GPU cores" if "sppci_cores" in gpu else ""
        metal = gpu.get("spdisplays_mtlgpufamilysupport", "").replace("spdisplays_", "") or None
        cards.append(_card("Apple", gpu.get("sppci_model", "GPU") + cores, metal, None))
    return cards


def accelerators() -> list[dict[str, Any]]:
    return _nvidia() + _amd() + _apple()


def used_bytes() -> int | None:
    """Memory in use on all cards, by anyone. It starts no program, so it is cheap enough to sample."""
    nvml, devices = _nvml()
    amounts = [_nvml_memory(nvml, device, "used") for device in devices]
    texts = [system.read_text(path).strip() for path in glob("/sys/class/drm/card?/device/mem_info_vram_used")]
    known = [amount for amount in amounts if amount is not None] + [int(text) for text in texts if text.isdigit()]
    return sum(known) if known else None
