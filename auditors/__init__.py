"""The independent auditor: a bundle in, findings out. Start reading at `audit.py`.

The names below are what it takes to open a bundle, ask for its verdict and read that. The rest of `receipt` may also
import from `for_senders` and `for_reports`. Everything else is the auditor's own.
"""

from receipt.auditors.audit import audit_baseline, audit_bundle, open_case
from receipt.auditors.bundle.exchanges import Exchange
from receipt.auditors.bundle.manifest import Record
from receipt.auditors.bundle.policy import Policy, parse_policy
from receipt.auditors.bundle.reader import Bundle, open_bundle
from receipt.auditors.bundle.signers import SIGNER_ADVICE, AllowedKey, parse_signers
from receipt.auditors.case import Case
from receipt.auditors.claims.database import read_policy
from receipt.auditors.findings import EXIT_CODES, Finding
from receipt.auditors.judge.comparison import Comparison
from receipt.auditors.judge.question import Grade
from receipt.auditors.result import Audit
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run
