"""What `qualify` and `compare` leave behind: the audit on the screen, and a zip and a report beside the bundle."""

import os
import shlex
from pathlib import Path

from receipt.auditors import Audit, open_bundle
from receipt.cli.shared import print_lines, say
from receipt.report.content.sections import build_report
from receipt.report.render import markdown, terminal
from receipt.schemas.errors import ReceiptError
from receipt.share.gate import Gate, checked_with
from receipt.share.pack import write_zip
from receipt.share.scan import scan


class Outputs:
    def __init__(self, output: str) -> None:
        """Refuses at once if a file is in the way, so that no time is spent first."""
        self._bundle = Path(os.path.normpath(os.path.expanduser(output)))
        self._zip, self._report = Path(f"{self._bundle}.zip"), Path(f"{self._bundle}.md")
        for path in filter(os.path.lexists, (self._zip, self._report)):
            raise ReceiptError(f"{path} already exists.", "Move it away, or choose another name with -o.")

    def leave(self, audit: Audit, explored: bool = False) -> None:
        print_lines([Gate.of(audit).text("\n".join(terminal.render(audit, explored)))])
        verify = shlex.join(["receipt", "audit", self._zip.name, "--signer", "github:AUTHOR"])
        bundle = open_bundle(self._bundle)
        suspects = list(scan(bundle))  # once for both, because it takes longer than the audit
        credentials = [suspect for suspect in suspects if suspect.secret]
        text, _ = checked_with(markdown.render(build_report(audit, verify)), credentials)
        self._report.write_text(text, encoding="utf-8")
        say(f"wrote the report {self._report}.")
        write_zip(bundle, self._zip, say, scanned=suspects)
