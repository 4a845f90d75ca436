"""GPUs and their drivers: NVIDIA through NVML, AMD through amd-smi or rocm-smi, Apple through system_profiler."""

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
AMD_MEMORY_FILES = "/sys/class/drm/card*/device/mem_info_vram_used"
NO_PRODUCT_NAME = re.compile(r"|N/A|0x[0-9a-f]+|(AMD )?Radeon(\(TM\))? Graphics", re.IGNORECASE)
UNIT_BYTES = {"B": 1, "KB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30}


def _card(vendor: str, name: str, driver: str | None, memory_bytes: int | None) -> dict[str, Any]:
    return {"vendor": vendor, "name": name, "driver": driver, "memory_bytes": memory_bytes}


def _json_from(command: list[str]) -> Any:
    """These programs may print warnings before and after their JSON."""
    text = system.output_of(command) or ""
    for opening in re.finditer(r"^\s*(?=[{\[])", text, re.MULTILINE):
        with suppress(ValueError):
            return json.JSONDecoder().raw_decode(text, opening.end())[0]
    return {}


@lru_cache(maxsize=1)
@system.optional("NVIDIA's management library", lambda: (None, []))
def nvml_devices() -> tuple[Any, list[Any]]:
    """NVIDIA's library and its devices. A node may lack the library, and most machines lack the driver."""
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
    with suppress(nvml.NVMLError):  # a card that shares the host's memory has no such figure
        return int(getattr(nvml.nvmlDeviceGetMemoryInfo(device), field))
    return None


def _nvml_used(nvml: Any, device: Any) -> int | None:
    used = _nvml_memory(nvml, device, "used")
    if used is None:
        with suppress(nvml.NVMLError):  # a GB10 shares the host's memory, and reports only what each process uses
            amounts = [process.usedGpuMemory for process in nvml.nvmlDeviceGetComputeRunningProcesses(device)]
            return None if None in amounts else sum(amounts)
    return used


@system.optional("the list of NVIDIA cards", list)
def _nvidia() -> list[dict[str, Any]]:
    nvml, devices = nvml_devices()
    if devices:
        with suppress(nvml.NVMLError):
            driver = nvml.nvmlSystemGetDriverVersion()
            return [_card("NVIDIA", nvml.nvmlDeviceGetName(d), driver, _nvml_memory(nvml, d, "total")) for d in devices]
    rows = re.findall(r"^(.+), (.+), (.+)$", system.output_of(NVIDIA_SMI) or "", re.MULTILINE)
    return [_card("NVIDIA", name, driver, int(mib) << 20 if mib.isdigit() else None) for name, driver, mib in rows]


def _size_bytes(size: Any) -> int | None:
    """amd-smi writes a size as {"value": 65536, "unit": "MB"}, and in early releases as "65536 MB"."""
    text = f"{size.get('value')} {size.get('unit')}" if isinstance(size, dict) else str(size)
    found = re.fullmatch(r"(\d+) ?([KMG]?B)", text)
    return int(found[1]) * UNIT_BYTES[found[2]] if found else None


def amd_smi(*arguments: str) -> list[Any]:
    """What amd-smi says of each card. Later releases put that list inside an object."""
    listing = _json_from(["amd-smi", *arguments, "--json"])
    return list(listing.get("gpu_data", []) if isinstance(listing, dict) else listing)


def _product_name(*names: Any) -> str:
    """The driver's list of market names is often older than the card, and then only the board knows its own."""
    texts = [str(name).strip() for name in names if name]
    return next((text for text in texts if not NO_PRODUCT_NAME.fullmatch(text)), texts[0] if texts else "GPU")


@system.optional("the list of AMD cards from amd-smi", list)
def _amd_cards() -> list[dict[str, Any]]:
    cards = []
    for gpu in amd_smi("static", "--asic", "--board", "--vram", "--driver"):
        # A section that amd-smi could not read is the string "N/A".
        sections = {key: value for key, value in gpu.items() if isinstance(value, dict)}
        asic, board, vram, driver = (sections.get(key, {}) for key in ("asic", "board", "vram", "driver"))
        version = driver.get("version") or driver.get("driver_version")
        memory = _size_bytes(vram.get("size") or vram.get("vram_size"))
        name = _product_name(asic.get("market_name"), board.get("product_name"))
        cards.append(_card("AMD", name, version and str(version), memory))
    return cards


@system.optional("the list of AMD cards from rocm-smi", list)
def _rocm_smi() -> list[dict[str, Any]]:
    listing = _json_from(ROCM_SMI)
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


@system.optional("the list of Apple GPUs", list)
def _apple() -> list[dict[str, Any]]:
    cards = []
    for gpu in _json_from(["system_profiler", "-json", "SPDisplaysDataType"]).get("SPDisplaysDataType", []):
        cores = f", {gpu['sppci_cores']} GPU cores" if "sppci_cores" in gpu else ""
        metal = gpu.get("spdisplays_mtlgpufamilysupport", "").replace("spdisplays_", "") or None
        cards.append(_card("Apple", gpu.get("sppci_model", "GPU") + cores, metal, None))
    return cards


def accelerators() -> list[dict[str, Any]]:
    return _nvidia() + (_amd_cards() or _rocm_smi()) + _apple()


@system.optional("the accelerators' memory")
def used_bytes() -> int | None:
    """Memory in use on all cards, by any process. It starts no program, so it is cheap enough to sample."""
    nvml, devices = nvml_devices()
    amounts = [_nvml_used(nvml, device) for device in devices]
    texts = [system.read_text(path).strip() for path in glob(AMD_MEMORY_FILES)]
    known = [amount for amount in amounts if amount is not None] + [int(text) for text in texts if text.isdigit()]
    return sum(known) if known else None
