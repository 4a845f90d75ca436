"""Audits bundles with the released code and with this tree, and lists how the JSON and the SQL tables differ."""

import hashlib
import json
import math
import os
import subprocess
import sys
import tempfile
import tomllib
from collections import defaultdict
from pathlib import Path

import click

from tests.support import ROOT

RELEASE = "faf882f"
KEPT = Path(tempfile.gettempdir(), "receipt-releases")


def bundles_under(path):
    if path.is_file() or (path / "manifest.json").exists():
        return [path]
    return sorted([*path.rglob("*.zip"), *(manifest.parent for manifest in path.rglob("manifest.json"))])


def audits_of(bundles):
    """Each bundle alone, and against the other where a folder holds just two."""
    neighbours = defaultdict(list)
    for bundle in bundles:
        neighbours[bundle.parent].append(str(bundle))
        yield str(bundle), None
    for pair in neighbours.values():
        if len(pair) == 2:
            yield pair[1], pair[0]


def released_code(revision):
    code = KEPT / revision / "code"
    if not code.exists():
        code.mkdir(parents=True)
        archive = subprocess.check_output(["git", "archive", revision, "receipt", "auditors", "schemas"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", code], input=archive, check=True)
        project = subprocess.check_output(["git", "show", f"{revision}:pyproject.toml"], cwd=ROOT, text=True)
        needs = tomllib.loads(project)["project"]["dependencies"]
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", code, *needs], check=True)
    return code


def results_under(code, audits, folder):
    """The results are kept in `folder`, and those that are already there are not worked out again."""
    files, jobs = [], ""
    for audit in audits:
        stamp = [audit, os.stat(audit[0]).st_mtime_ns]
        files.append(folder / hashlib.sha256(json.dumps(stamp).encode()).hexdigest())
        if not files[-1].exists():
            jobs += json.dumps([str(files[-1]), *audit]) + "\n"
    command = [sys.executable, Path(__file__).with_name("results.py")]
    subprocess.run(command, input=jobs, text=True, env=os.environ | {"PYTHONPATH": str(code)}, check=True)
    return (json.loads(file.read_text()) for file in files)


def differences(old, new, place=""):
    """Yields where a released value changed or went, and both values. A new key or column is no difference."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            yield from differences(old[key], new.get(key, new.get("error", "(missing)")), f"{place}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for before, after in zip(old, new, strict=True):
            yield from differences(before, after, f"{place}[]")
    elif old != new and not (isinstance(old, float) and isinstance(new, float) and math.isclose(old, new)):
        yield place, old, new


def finding_differences(old, new, wording):
    """Findings have no order to rely on, so they are compared as sets."""
    keys = ("level", "check", "exchanges", "message") if wording else ("level", "check", "exchanges")
    before = {tuple(str(finding[key]) for key in keys): finding for finding in old}
    after = {tuple(str(finding[key]) for key in keys): finding for finding in new}
    for key in before.keys() - after.keys():
        yield f"finding gone: {key[0]} {key[1]}", before[key]["message"], None
    for key in after.keys() - before.keys():
        yield f"finding new: {key[0]} {key[1]} {after[key]['rule']}", None, after[key]["message"]


def all_differences(old, new, wording):
    if "Upgrade receipt" in str(old.get("json", {}).get("findings")):
        return  # The bundle's format is newer than the release.
    if "json" in old and "json" in new:
        yield from finding_differences(old["json"].pop("findings"), new["json"].pop("findings"), wording)
        if old["json"]["verdict"] != new["json"]["verdict"]:
            yield f"VERDICT {old['json'].pop('verdict')} to {new['json']['verdict']}", None, None
    yield from differences(old, new)


@click.command(help=f"{__doc__} PATHS are bundles, or folders to search; the default is the golden bundles.")
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path, resolve_path=True))
@click.option("--release", default=RELEASE, show_default=True, help="The commit to compare with.")
@click.option("--wording", is_flag=True, help="Count a reworded finding as a difference.")
@click.option("--examples", default=2, show_default=True, help="How many bundles to name for each kind of difference.")
def main(paths, release, wording, examples):
    audits = list(audits_of(bundle for path in paths or [ROOT / "tests/golden"] for bundle in bundles_under(path)))
    code = released_code(release)
    kinds = defaultdict(dict)
    with tempfile.TemporaryDirectory() as scratch:
        released, today = results_under(code, audits, code.parent), results_under(ROOT, audits, Path(scratch))
        for audit, old, new in zip(audits, released, today, strict=True):
            for kind, before, after in all_differences(old, new, wording):
                kinds[kind].setdefault(" against ".join(filter(None, audit)), (before, after))
    for kind, found in sorted(kinds.items()):
        print(f"{kind}: in {len(found)}")
        for name, (before, after) in list(found.items())[:examples]:
            print(f"    {name}\n        {before!s:.200} -> {after!s:.200}")
    print(f"{len(audits)} audits gave {len(kinds)} kinds of difference.")
    sys.exit(bool(kinds))


if __name__ == "__main__":
    main()
