"""Which cards the engine used, and what their sensors count for."""

import pytest

from receipt.auditors.run.devices import devices
from tests.drafts import Draft, claim, rules

IDLE = {"processes": 0, "engine_processes": 0, "busy_percent": 0}
OURS = {"processes": 1, "engine_processes": 1, "busy_percent": 90}
UNSEEN = {"processes": 0, "engine_processes": 0, "busy_percent": 90}


def box(vendor="NVIDIA", variables=None, log="", command=(), seen=()):
    draft = Draft().pair()
    draft.predicate["environment"] = {"accelerators": [{"vendor": vendor, "name": "X1"}] * 3}
    draft.servers[0] |= {"variables": variables or {}, "command": ["engine", *command]}
    draft.log(log)
    draft.event("sensors", devices={f"gpu{index}": values for index, values in enumerate(seen)})
    return draft


@pytest.mark.parametrize(
    ("facts", "used"),
    [
        ({}, [None] * 3),
        ({"variables": {"CUDA_VISIBLE_DEVICES": "2, 0"}}, [None, False, None]),
        ({"variables": {"CUDA_VISIBLE_DEVICES": "1,-1,2"}}, [False, None, False]),
        ({"variables": {"CUDA_VISIBLE_DEVICES": ""}}, [False] * 3),
        ({"variables": {"CUDA_VISIBLE_DEVICES": "GPU-8932f937"}}, [None] * 3),
        ({"variables": {"HIP_VISIBLE_DEVICES": "1"}}, [None] * 3),
        (
            {"vendor": "AMD", "variables": {"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1"}},
            [False, False, None],
        ),
        ({"vendor": "AMD", "variables": {"CUDA_VISIBLE_DEVICES": "0"}}, [None, False, False]),
        ({"seen": [IDLE, OURS, UNSEEN]}, [False, True, False]),
        ({"seen": [IDLE, UNSEEN, {}]}, [False, None, None]),
        ({"seen": [OURS, IDLE, IDLE], "variables": {"CUDA_VISIBLE_DEVICES": "1"}}, [True, False, False]),
        ({"seen": [OURS], "log": "load_tensors: offloaded 0/33 layers to GPU\n"}, [False] * 3),
        ({"log": "offloaded 33/33 layers to GPU\noffloaded 0/5 layers to GPU\n"}, [None] * 3),
        ({"command": ["-ngl", "0"]}, [False] * 3),
    ],
)
def test_which_cards_were_used(facts, used):
    draft = box(**facts)
    assert [card.used for card in devices(draft.audit().case.run)] == used


def test_a_card_counts_if_any_server_could_use_it_and_none_counts_for_a_remote_engine():
    draft = box(variables={"CUDA_VISIBLE_DEVICES": "0"})
    draft.server().ask(cached=999)
    draft.servers[1]["variables"] = {"CUDA_VISIBLE_DEVICES": "1"}
    assert [card.why for card in devices(draft.audit().case.run)] == ["", "", "CUDA_VISIBLE_DEVICES hid it"]
    (draft := box()).servers[0] |= {"command": [], "address": "host-1:8080"}
    assert {card.used for card in devices(draft.audit().case.run)} == {False}


@pytest.mark.parametrize(
    ("device", "name", "values", "found"),
    [
        ("gpu0", "uncorrected_errors", [3, 3, 3], []),
        ("gpu0", "uncorrected_errors", [None, 3], []),
        ("gpu0", "uncorrected_errors", [3, None, 4], ["memory-errors"]),
        ("gpu1", "uncorrected_errors", [3, 0, 1], ["memory-errors"]),
        ("memory", "uncorrected_errors", [0, 1], ["memory-errors"]),
        ("gpu0", "corrected_errors", [0, 9], []),
        ("gpu0", "power_capped", [1, 1], []),
        ("gpu0", "hardware_slowdown", [0, 1, 0], ["hardware-slowdown"]),
        ("gpu1", "hardware_slowdown", [0, 1, 0], ["hardware-suspect"]),
        ("gpu0", "thermal_slowdown", [1], ["hardware-suspect"]),
        ("gpu1", "thermal_slowdown", [1], []),
        ("gpu0", "xid", [0, 79], ["hardware-suspect"]),
    ],
)
def test_what_a_sensor_counts_for(device, name, values, found):
    draft = box(seen=[OURS, IDLE])
    for value in values:
        draft.event("sensors", devices={device: {name: value}})
    assert rules(draft.audit()) == found


def test_another_machines_card_is_named_and_is_in_the_table():
    draft = box(seen=[{"uncorrected_errors": 0, "power_w": None}])
    draft.predicate["nodes"] = {"node-1": {"accelerators": [{"vendor": "AMD", "name": "MI300X"}]}}
    for count in (5, 7):
        draft.tick(60)
        draft.event("sensors", node="node-1", devices={"gpu0": {"uncorrected_errors": count}})
    query = "SELECT group_concat(coalesce(node, '') || ' ' || coalesce(value, 'null'), ',') FROM sensors WHERE time_s"
    audit = draft.audit(claim(query, equals=" 0, null,node-1 5,node-1 7"))
    assert [finding.cause for finding in audit.findings] == [
        "The card gpu0 (MI300X) of node-1 had 2 uncorrected memory errors, the first by 2 min 0 s into the run."
    ]
