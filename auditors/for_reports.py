"""The auditor's figures and their types, for the code that shows them. A report works out none of its own."""

from receipt.auditors.bundle.exchanges import Message
from receipt.auditors.bundle.manifest import Pin
from receipt.auditors.checks.differences import describe_difference
from receipt.auditors.claims.bounds import tested_claims
from receipt.auditors.claims.database import Database
from receipt.auditors.claims.tables import TABLES, generation_row
from receipt.auditors.facts.conditions import Condition, Reach
from receipt.auditors.facts.drift import yardstick_rounds
from receipt.auditors.facts.first_token import FirstToken
from receipt.auditors.facts.sensitivity import Pool
from receipt.auditors.facts.timings import Timing
from receipt.auditors.facts.workloads import Speeds, compare_runs
from receipt.auditors.judge.comparison import compare
from receipt.auditors.judge.distances import Distance
from receipt.auditors.judge.divergence import LOCATED, locate
from receipt.auditors.judge.noise_limits import FLOOR_NATS, GROUP_LIMIT, ROUNDING_NATS
from receipt.auditors.judge.speed import Speed
from receipt.auditors.peers import LEAST_PEERS, Standing, Vote, as_peer, judge_peers
from receipt.auditors.run.cold_requests import Kind
from receipt.auditors.run.devices import Device, devices
from receipt.auditors.run.generation import named
from receipt.auditors.run.prefixes import closest_prefixes
from receipt.auditors.run.sensors import readings
from receipt.auditors.run.servers import Server
from receipt.auditors.run.setup import Setting, Setup, Value, read_flags
