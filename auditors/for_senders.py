"""How the auditor reads traffic, and how much evidence it wants, for the code that sends or edits requests.

A sender that read a reply in its own way could gather evidence that the audit then sees differently.
"""

from receipt.auditors.bundle.text import engine_json, well_formed
from receipt.auditors.checks.tools import markup
from receipt.auditors.claims.bounds import try_claims
from receipt.auditors.dialects import read_reply, read_request
from receipt.auditors.dialects.reply import Reply
from receipt.auditors.dialects.request import NEUTRAL
from receipt.auditors.dialects.streams import is_event_stream, json_lines, server_sent_events
from receipt.auditors.dialects.tokens import Token
from receipt.auditors.judge.distances import OPEN_LOGPROB, largest_move
from receipt.auditors.judge.noise_limits import FLOOR_NATS, LEAST_CANARIES, LEAST_PROMPTS, ROUNDING_NATS
from receipt.auditors.run.counters import series
from receipt.auditors.run.generation import Source
