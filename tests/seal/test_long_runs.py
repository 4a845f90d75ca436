"""A long run that was killed is sealed whole, in memory that doesn't follow its length."""

import tracemalloc

import receipt
from receipt.seal.bundle import seal
from receipt.seal.signing import throwaway_key
from tests.bench import soaking


def test_a_killed_run_is_whole_and_its_samples_are_not_held(tmp_path, monkeypatch):
    monkeypatch.setattr(soaking, "COUNTERS", soaking.COUNTERS[:20_000])
    peaks = []
    for seconds in (2, 10, 100):  # the first fills the caches
        soaking.killed_journal(bundle := tmp_path / str(seconds), seconds)
        tracemalloc.start()
        try:
            seal(bundle, throwaway_key())
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[2] - peaks[1] < 90 * len(soaking.COUNTERS) / 4
    run = receipt.audit(bundle).case.run
    kept = [len(run.generations), *(len(run.events[kind]) for kind in ("scrape", "sensors", "log"))]
    assert (run.manifest.run.state, kept) == ("recovered", [100, 100, 100, 100 * soaking.LOG_WRITES_PER_S])
