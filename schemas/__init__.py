"""All that the recorder and the auditor share: JSON Schemas, limits, engine facts and the base error."""

FORMAT = 3
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:receipt-toolkit:run"
SIGNATURE_NAMESPACE = "receipt"
PROBE_AGENT = "receipt-probe"  # the User-Agent of the requests that receipt makes up itself
YARDSTICK = "yardstick"  # how the names of the yardstick's workloads begin
KNOWN_ANSWERS = "_known-answer"  # the workload of the requests whose right answer is known
BUSY = (429, 503, 529)  # the statuses with which a server asks to be tried again later

MANIFEST = "manifest.json"
SIGNATURE = "manifest.json.sig"
EXCHANGES = "exchanges.jsonl.zst"
EVENTS = "events.jsonl.zst"
POLICY = "policy.toml"
LITTER = (".DS_Store", "__MACOSX", "Thumbs.db", "desktop.ini")

# Matched as the end of a POST's path, so that a gateway's prefix does no harm. The first match names the dialect.
GENERATION_ROUTES = {
    "/chat/completions": "chat",
    "/v1/completions": "completions",
    "/v1/responses": "responses",
    "/v1/messages": "messages",
    "/api/chat": "ollama",
    "/api/generate": "ollama",
    "/completion": "llama",
    "/completions": "llama",
    "/infill": "llama",
    "/responses": "responses",
    "/generate": "sglang",
    **dict.fromkeys(("/embeddings", "/embedding", "/embed", "/encode", "/rerank", "/reranking"), "scores"),
    **dict.fromkeys(("/classify", "/score", "/pooling"), "scores"),
}
# The method of a generation that the suite reported (see reported.py). HTTP allows no brackets in a real one.
REPORTED_METHOD = "(reported)"


def dialect_of(method: str, target: str) -> str | None:
    """The API that a request speaks, or None if it doesn't ask for a model's output."""
    if method == REPORTED_METHOD:
        return "reported"
    if method != "POST":
        return None
    path = target.partition("?")[0].rstrip("/")
    return next((dialect for ending, dialect in GENERATION_ROUTES.items() if path.endswith(ending)), None)


def is_litter(name: str) -> bool:
    """What desktops leave in a folder. No bundle may list it."""
    return name.startswith("__MACOSX/") or (last := name.rpartition("/")[2]) in LITTER or last.startswith("._")
