"""The independent auditor: a bundle in, findings out. Start reading at `audit.py`.

The names below are all that the rest of `receipt` may use. Everything else is the auditor's own.
"""

from receipt.auditors.audit import audit_baseline, audit_bundle, hold_against, open_case
from receipt.auditors.bundle.exchanges import Exchange, Message
from receipt.auditors.bundle.manifest import Pin, Record
from receipt.auditors.bundle.patterns import compile_pattern
from receipt.auditors.bundle.policy import Policy, parse_policy
from receipt.auditors.bundle.reader import Bundle, open_bundle
from receipt.auditors.bundle.signers import SIGNER_ADVICE, AllowedKey, parse_signers
from receipt.auditors.bundle.text import engine_json, well_formed
from receipt.auditors.case import BaselineComparison, Case, once_per_case
from receipt.auditors.checks.differences import describe_difference
from receipt.auditors.checks.known_answers import KNOWN_ANSWERS
from receipt.auditors.checks.tools import markup
from receipt.auditors.claims.bounds import tested_claims, try_claims
from receipt.auditors.claims.database import Database, read_policy
from receipt.auditors.claims.tables import TABLES, generation_row
from receipt.auditors.dialects import read_reply, read_request
from receipt.auditors.dialects.reply import Reply
from receipt.auditors.dialects.request import NEUTRAL
from receipt.auditors.dialects.streams import is_event_stream, json_lines, server_sent_events
from receipt.auditors.dialects.tokens import Token
from receipt.auditors.facts.conditions import Condition, Reach, conditions_reached
from receipt.auditors.facts.first_token import FirstToken, first_token_times
from receipt.auditors.facts.reuse import shared_openings
from receipt.auditors.facts.timings import Timing
from receipt.auditors.findings import EXIT_CODES, Finding
from receipt.auditors.judge.comparison import Comparison, Comparisons, compare
from receipt.auditors.judge.distances import OPEN_LOGPROB, Distance, largest_move
from receipt.auditors.judge.divergence import LOCATED, Divergence, locate
from receipt.auditors.judge.drift import yardstick_rounds
from receipt.auditors.judge.judgement import Pool
from receipt.auditors.judge.noise_limits import FLOOR_NATS, GROUP_LIMIT, LEAST_CANARIES, LEAST_PROMPTS, ROUNDING_NATS
from receipt.auditors.judge.question import Grade
from receipt.auditors.judge.ratio import Ratio
from receipt.auditors.judge.speed import Speed, compare_speed
from receipt.auditors.judge.workloads import Speeds, compare_runs
from receipt.auditors.peers import LEAST_PEERS, Standing, Vote, as_peer, judge_peers
from receipt.auditors.result import Audit
from receipt.auditors.run.cold_requests import Kind
from receipt.auditors.run.counters import series
from receipt.auditors.run.devices import Device, devices
from receipt.auditors.run.generation import BUSY, YARDSTICK, Generation, Source, named
from receipt.auditors.run.prefixes import closest_prefixes
from receipt.auditors.run.run import Run
from receipt.auditors.run.sensors import readings
from receipt.auditors.run.servers import Server
from receipt.auditors.run.setup import Setting, Setup, Value, read_flags
from receipt.auditors.wording import counted, listed, sentence, shortened
