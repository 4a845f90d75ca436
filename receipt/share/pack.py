"""Writes a bundle as one zip, the same bytes every time. Every command that leaves a zip does it here."""

import filecmp
import stat
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

from receipt.auditors import Bundle
from receipt.schemas.errors import ReceiptError
from receipt.share.gate import listing
from receipt.share.scan import CREDENTIAL, Suspect, scan

GITHUB_ATTACHMENT_BYTES = 25_000_000
UNIX = 3
REFUSAL = (
    "no zip was written, because an attachment is public as soon as it is uploaded.",
    "a signed bundle can't be edited, so record again: put a credential in a variable and add --secret-env NAME, and"
    " keep other private text out of the run. If all of the above is harmless, run `receipt pack` with --force.",
)


def write_zip(
    bundle: Bundle,
    target: Path,
    say: Callable[[str], None],
    stop_at: Literal["anything private", "credentials", "nothing"] = "credentials",
    scanned: Iterable[Suspect] | None = None,
) -> bool:
    """Says what in the bundle looks private, and returns whether the zip was written all the same."""
    suspects = sorted(scan(bundle) if scanned is None else scanned, key=lambda suspect: suspect.what != CREDENTIAL)
    stopped = bool(suspects) and stop_at != "nothing"
    if stopped and stop_at == "credentials":
        stopped = suspects[0].what == CREDENTIAL
    for line in listing(suspects):
        say(line if stopped else f"warning: {line}")
    if stopped:
        for line in REFUSAL:
            say(line)
        return False
    _zip(bundle, target)
    size = target.stat().st_size
    say(f"wrote {target}, {size / 1e6:.2f} MB.")
    if size > GITHUB_ATTACHMENT_BYTES:
        say(
            "warning: GitHub takes attachments up to 25 MB. Commit the zip or upload it as a release asset, or make"
            " a shorter run with fewer logs."
        )
    return True


def _zip(bundle: Bundle, target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        draft = Path(scratch, "draft.zip")
        with zipfile.ZipFile(draft, "w") as archive:
            for name, blocks in bundle.contents():
                member = zipfile.ZipInfo(name)  # dated 1980
                member.create_system, member.external_attr = UNIX, (stat.S_IFREG | 0o644) << 16
                member.compress_type = zipfile.ZIP_STORED if name.endswith(".zst") else zipfile.ZIP_DEFLATED
                member.file_size = bundle.storage.sizes[name]
                with archive.open(member, "w") as file:
                    file.writelines(blocks)
        if target.exists() and not filecmp.cmp(draft, target, shallow=False):  # it may be another run's only copy
            raise ReceiptError(
                f"{target} already exists, and is not this bundle.", "Remove it, or choose another with -o."
            )
        draft.replace(target)
