import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

import receipt
from receipt import ReceiptError
from receipt.auditors.bundle.policy import parse_policy
from receipt.auditors.claims.database import read_policy
from receipt.auditors.claims.tables import TABLES
from receipt.auditors.for_reports import Database
from receipt.schemas import limits
from tests.drafts import Draft, claim, finding, found, whole
from tests.noisy import Experiment

LOG = """[[log]]
table = "cache"
files = "server*"
pattern = '(?P<held>[\\d,]+) MiB of (?P<cap>[\\d.]+) (?P<unit>\\w+)$'
"""
FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"
LONG = "WITH RECURSIVE s(t, i) AS (SELECT 'a', 0 UNION ALL SELECT t || t, i + 1 FROM s WHERE i < 23)"


@pytest.fixture
def good():
    draft = Draft().pair()
    draft.log("start\r\n16,377 MiB of 20000.5 MiB\r\n")
    return draft


@pytest.mark.parametrize(
    ("query", "bounds", "verdict"),
    [
        ("SELECT cached_tokens FROM generations", {"at_least": 0, "at_most": 999}, "pass"),
        ("SELECT cached_tokens FROM generations", {"at_least": 1}, "fail"),
        ("SELECT cached_tokens FROM generations", {"at_most": 998}, "fail"),
        ("SELECT median(cached_tokens) FROM generations", {"equals": 499.5}, "pass"),
        ("SELECT outcome FROM generations", {"equals": "complete"}, "pass"),
        ("SELECT outcome FROM generations", {"equals": "error"}, "fail"),
        ("SELECT outcome FROM generations", {"at_least": 0}, "inconclusive"),
        ("SELECT cached_tokens FROM generations WHERE mode = 'typo'", {"equals": 0}, "inconclusive"),
        ("SELECT nullif(cached_tokens, 0) FROM generations", {"at_least": 1}, "inconclusive"),
        ("SELECT nullif(cached_tokens, 0) FROM generations", {"at_most": 1}, "fail"),
        ("SELECT count(*) FROM steps WHERE exit_status", {"equals": 0}, "inconclusive"),
        ("SELECT count(*) FROM samples JOIN blocks USING (block)", {"equals": 0}, "inconclusive"),
        ("SELECT nothing FROM generations", {"equals": 0}, "inconclusive"),
        ("SELECT held + cap FROM cache WHERE unit = 'MiB' AND line = 2 AND mode = 'on'", {"equals": 36377.5}, "pass"),
        (
            "SELECT content LIKE 'the M_ll%' AND content GLOB '[S-U]he*r.' AND content NOT LIKE '%!%%' ESCAPE '!'"
            " FROM generations",
            {"equals": True},
            "pass",
        ),
        ("SELECT instr(trim(replace(content, 'The', ' ')), 'stood') FROM generations", {"equals": 6}, "pass"),
    ],
)
def test_the_bound_applies_to_every_row(good, query, bounds, verdict):
    audit = good.audit(LOG + claim(query, **bounds))
    assert (audit.verdict, {finding.check for finding in audit.findings} - {"claims"}) == (verdict, set())


@pytest.mark.parametrize("claims", ["", claim("SELECT count(*) FROM cache, generations", equals=0)])
def test_a_pattern_that_matched_nothing(claims):
    assert "matched nothing" in finding(Draft().pair().audit(LOG + claims), "claims").message


@pytest.mark.parametrize("table", TABLES)
def test_every_table_has_rows_with_its_columns(good, table):
    good.scrape(total=1)
    good.step(observations={"observations": [{"check": "c", "actual": [1], "expected": [1]}]})
    good.event("sample", server=1, rss_bytes=5)
    good.event("sensors", devices={"cpu": {"temperature_c": 50}})
    good.event("cleanup", server=1, survivors=[], open_ports=[])
    draft = Experiment().run([0]).draft if table == "distances" else good
    answer = Database(draft.audit().case).query(f"SELECT * FROM {table}")
    assert (answer.columns, bool(answer.rows)) == (TABLES[table].columns, True)


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM generations",
        "WITH t AS (SELECT 1) DELETE FROM generations",
        "SELECT 1 FROM generations; DROP TABLE generations",
        "ATTACH '{}' AS other",
        "VACUUM INTO '{}'",
        "PRAGMA query_only = 0",
        "SELECT * FROM generations, pragma_database_list",
        "SELECT load_extension('{}') FROM generations",
        "SELECT length(zeroblob(1000000000)) FROM generations",
        "SELECT length(printf('%.*c', 2000000000, 'a')) FROM generations",
        f"{FOREVER} SELECT count(*) FROM n, generations",
        f"{FOREVER} SELECT i FROM n, generations",
        f"{FOREVER} SELECT median(i) FROM n, generations",
        f"{LONG} SELECT a.t || b.t || c.i FROM s a, s b, s c, generations ORDER BY 1",
        f"{LONG} SELECT trim(t, replace(t, 'a', 'b') || 'a') FROM s, generations WHERE i = 22",
        f"{LONG} SELECT t LIKE '%' || substr(t, 1, 4000) || 'b' FROM s, generations WHERE i = 23",
        f"{LONG} SELECT replace(t, 'a', t) FROM s, generations WHERE i = 23",
    ],
)
def test_a_strangers_query_cannot_write_read_hang_or_fill_memory(good, query, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "QUERY_SECONDS", 0.3)
    audit = good.audit(
        claim(query.replace("{}", str(tmp_path / "made")), at_least=0)
        + claim("SELECT count(*) FROM generations", equals=2)
    )
    assert [tested.result for tested in audit.claims] == ["unknown", "holds"]
    assert "its query failed" in audit.claims[0].measured
    assert not list(tmp_path.iterdir())


def test_many_slow_queries_share_one_budget(good, monkeypatch):
    monkeypatch.setattr(limits, "CLAIMS_SECONDS", 0.2)
    audit = good.audit(claim(f"{FOREVER} SELECT count(*) FROM n, generations", equals=0) * 500)
    assert "CLAIMS_SECONDS" in audit.claims[-1].measured


def test_a_pattern_that_would_backtrack_for_ever(good):
    good.log("a" * 100_000 + "\n")
    assert found(good.audit("[[log]]\ntable = 't'\npattern = '(?P<x>(a+)+)b'")) == ["inconclusive:claims"]


@pytest.mark.parametrize("limit", ["QUERY_ROWS", "PATTERNS_SECONDS"])
def test_a_pattern_that_matches_too_much(good, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 0)
    assert limit in finding(good.audit("[[log]]\ntable = 't'\npattern = '.'"), "claims").message


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("title = 'a'\nnotes = [\n", ["not valid TOML"]),
        ("\n[exactness]\ntolerence = 1\n", ["line 3", "tolerance?"]),
        ("[exactness]\nnot_run = []\n", ["line 2", "another table"]),
        ("[exactness]\n\nevidence = 'bits'\n", ["line 3", "exactness evidence"]),
        ("[exactness]\ntolerance = nan\n", ["line 2"]),
        ("[record]\nupstream = 5\n", ["line 2", "record upstream"]),
        (claim("SELECT 1", equals=1) + claim("SELECT 1"), ["line 5", "no bound"]),
        (
            claim("SELECT 1", equals=1) + claim("SELECT cached FROM generations", equals=1),
            ["line 7", "no such column: cached", "cached_tokens"],
        ),
        (claim("DELETE FROM steps", equals=1), ["line 3", "Only a SELECT"]),
        ("[[log]]\ntable = 't'\npattern = '(?<=a)b'\n", ["line 3", "RE2"]),
        ("[[log]]\ntable = 'Steps'\npattern = 'a'\n", ["line 2", "taken"]),
        ("title = 1979-05-27\n", ["receipt.toml"]),
        ("a." * 5000 + "b = 1", ["NESTING"]),
    ],
)
def test_a_mistake_is_reported_with_its_place(tmp_path, text, said):
    (tmp_path / "receipt.toml").write_text(text)
    with pytest.raises(ReceiptError) as caught:
        read_policy(tmp_path / "receipt.toml")
    assert [part for part in said if part not in caught.value.explain()] == []


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    ],
)
def test_a_policy_as_windows_saves_it(save):
    text = LOG + claim("SELECT held\nFROM cache", name="größe", at_most=1)
    assert parse_policy(save(text), "p") == parse_policy(text.encode(), "p")


def test_a_reviewers_policy_replaces_the_bundles_and_says_what_it_loosens(good, tmp_path):
    strict = "not_run = ['CUDA']\n" + claim("SELECT cached_tokens FROM generations", name="warm", at_least=1)
    (tmp_path / "mine.toml").write_text("[exactness]\ntolerance = 0.5")
    assert good.audit(strict).verdict == "fail"
    audit = receipt.audit(good.write(policy=strict), policy=tmp_path / "mine.toml")
    assert (audit.verdict, audit.policy_source, audit.not_run) == ("pass", "reviewer", ["CUDA"])
    assert audit.loosened == ["replies may diverge at margins up to 0.5 nats", "the claim 'warm' is dropped or changed"]


def test_a_broken_policy_in_a_bundle_is_rejected_unless_replaced(good, tmp_path):
    (tmp_path / "mine.toml").touch()
    assert found(good.audit("[[claim")) == ["rejected:schema"]
    assert receipt.audit(good.write(policy="[[claim"), policy=tmp_path / "mine.toml").verdict == "pass"


def test_half_a_character_reaches_sql_whole(good):
    good.ask(whole("a\ud83d"), prompt="Another")
    assert good.audit(claim("SELECT length(content) FROM generations WHERE id = 3", equals=2)).verdict == "pass"


@given(
    st.text(alphabet="[]=.'\"\n #abclimogx1{}", max_size=60)
    | st.binary(max_size=30).map(lambda data: data.decode("latin-1"))
)
def test_any_policy_parses_or_is_explained(text):
    try:
        assert parse_policy(text.encode("latin-1"), "p").name == "p"
    except ReceiptError as error:
        assert error.cause.startswith("p")  # noqa: PT017


@pytest.mark.slow
@given(st.lists(st.text(alphabet="ab\n", max_size=6), max_size=6))
def test_a_log_is_read_whole_and_numbered_however_it_grew(writes):
    draft = Draft()
    for text in ["", *writes]:
        draft.log(text)
    pieces = list(draft.audit().case.run.logs.pieces("logs/server.log"))
    assert b"".join(piece.text for piece in pieces).decode() == "".join(writes)
    assert all(piece.first_line == 1 + sum(p.text.count(b"\n") for p in pieces[:at]) for at, piece in enumerate(pieces))


@pytest.mark.parametrize("join", ["JOIN cache USING (block)", "NATURAL JOIN cache"])
def test_a_table_that_is_only_joined_is_filled(good, join):
    assert found(good.audit(LOG + claim(f"SELECT count(id) FROM generations {join}", equals=0))) == ["fail:claims"]


def test_a_block_that_sent_nothing_is_a_row():
    draft = Draft().pair().server().on().server()
    draft.off().ask()
    rows = Database(draft.audit().case).query("SELECT block, mode, generations FROM blocks").rows
    assert (rows, draft.rows()[-1]["block"]) == ([(1, "off", 1), (2, "on", 1), (3, "on", 0), (4, "off", 1)], 4)


def test_an_interrupted_run_is_not_failed_for_what_it_never_reached(good):
    good.run["state"] = "interrupted"
    good.step(status=2, expect=0, junit='<testsuite failures="0"><testcase name="a"/></testsuite>')
    assert good.audit(claim("SELECT count(*) FROM generations", equals=8)).verdict == "inconclusive"


@pytest.mark.parametrize("others", [False, True])
def test_a_block_that_sent_nothing_makes_no_claim_hold(others):
    draft = Draft().pair() if others else Draft()
    query = "SELECT cancelled FROM blocks WHERE mode = 'idle'" if others else "SELECT generations FROM blocks"
    assert (
        draft.mark("idle").audit("[exactness]\nrequired = false\n" + claim(query, at_most=0)).verdict == "inconclusive"
    )
