"""What a request asks for: the key by which it pairs, whether it is repeatable, and its prompt."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from receipt.auditors.bundle.exchanges import Exchange
from receipt.auditors.bundle.text import engine_json, well_formed
from receipt.auditors.dialects.dialect import Dialect
from receipt.auditors.dialects.reply import whole_number
from receipt.schemas import limits
from receipt.schemas.compression import UnreadableEncoding
from receipt.schemas.engines import engines

# These fields are known not to affect the output. Any other field, known or not, stays in the key.
REPORTING = (
    *("stream", "stream_options", "logprobs", "top_logprobs", "prompt_logprobs", "n_probs", "return_tokens"),
    *("return_logprob", "top_logprobs_num", "return_token_ids", "return_prompt_token_ids", "return_progress"),
    *("return_tokens_as_token_ids", "return_input_ids_in_sglext", "return_output_ids_in_sglext"),
    *("return_cached_tokens_details", "return_spec_tokens_details", "return_meta_info", "timings_per_token"),
)
SALTS = sorted({name for engine in engines().values() for name in engine.salt_fields})
NEUTRAL = frozenset(
    {
        *REPORTING,
        *SALTS,
        # cache and speculation
        *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
        *("cache_control", "cache_prompt", "id_slot", "draft", "keep_alive", "kv_transfer_params"),
        # identity and scheduling
        *("request_id", "rid", "user", "metadata", "safety_identifier", "priority"),
    }
)
# A template or a grammar sees these as they were written, so the order of their keys matters.
ORDERED = frozenset(
    {"tools", "functions", "response_format", "json_schema", "schema", "format", "guided_json", "structured_outputs"}
    | {"arguments", "documents"}
)
PROMPT_FIELDS = (
    *("system", "instructions", "tools", "documents", "messages", "input_extra", "input_prefix", "prompt", "input"),
    *("text", "input_ids", "suffix", "input_suffix", "content", "query", "texts", "text_1", "text_2"),
)
NOT_PROMPT_TEXT = ("role", "type", "cache_control")
NOT_STOPPING = ("ignore_eos", "min_tokens", "min_new_tokens", "min_length")
FORCING = (
    *("logit_bias", "allowed_token_ids", "bad_words", "bad", "bad_token_ids", "logits_processors"),
    *("custom_logit_processor", "grammar", "regex", "ebnf", "structural_tag", "structured_outputs"),
    *("guided_regex", "guided_grammar", "guided_choice"),
)
# Below these values a penalty becomes a reward for saying the same again.
NEUTRAL_PENALTIES = {"frequency_penalty": 0, "presence_penalty": 0, "repetition_penalty": 1, "repeat_penalty": 1}
JSON_FORMATS = ("json_schema", "json_object")
RANDOM_SEEDS = (-1, 2**32 - 1)


@dataclass(frozen=True, slots=True)
class Request:
    """A request's fields, and the key that it shares with every request that must get the same output."""

    key: str
    fields: dict[str, Any]
    dialect: Dialect

    def _setting(self, *names: str) -> Any:
        scope = self.fields.get(self.dialect.settings_key) if self.dialect.settings_key else self.fields
        found = (scope.get(name) for name in names if isinstance(scope, dict))
        return next((value for value in found if value is not None), None)

    @property
    def greedy(self) -> bool:
        """Whether it always takes the likeliest token, or samples no token at all."""
        only_scores = not self.dialect.samples or self._setting("max_tokens", "max_new_tokens") == 0
        return bool(only_scores or self._setting("temperature") == 0 or self._setting("top_k") == 1)

    @property
    def seed(self) -> int | None:
        """Its sampling seed, unless that is a value which asks for a random one."""
        seed = self._setting("seed", "sampling_seed")
        return seed if type(seed) is int and seed not in RANDOM_SEEDS else None

    @property
    def offers_tools(self) -> bool:
        """Whether the model may answer with a tool call."""
        return bool(self.fields.get("tools")) and self.fields.get("tool_choice") not in ("none", {"type": "none"})

    @property
    def unreported_limit(self) -> int | None:
        """The token limit, on an API where llama.cpp and Ollama say `completed` even when the limit cut the reply."""
        return whole_number(self.fields.get(self.dialect.unreported_limit or ""))

    @property
    def model(self) -> str | None:
        """The model's name, as the request gave it."""
        return well_formed(self.fields["model"]) if isinstance(self.fields.get("model"), str) else None

    @property
    def stream(self) -> bool:
        """Whether it asked for a streamed reply."""
        return bool(self.fields.get("stream", self.dialect.streams_by_default))

    @property
    def reporting(self) -> bytes:
        """A digest of what it asked to be told besides the output. Replies to equal requests have the same fields."""
        return digest([self.fields.get(name) for name in REPORTING])

    @property
    def salt(self) -> bytes | None:
        """A digest of the values that ask for a cache of their own."""
        salts = [self.fields.get(name) or None for name in SALTS]
        return digest(salts) if any(salts) else None

    @property
    def follows(self) -> bytes | None:
        """A digest of the name of the earlier reply or the conversation that the server is to go on from."""
        session = self.fields.get("session_params")
        names = [self.fields.get(name) for name in ("previous_response_id", "context", "conversation", "session_id")]
        name = next(filter(None, [*names, isinstance(session, dict) and session.get("id")]), None)
        return digest(name) if name else None

    @property
    def wants_json(self) -> bool:
        """Whether it has the engine hold the reply to JSON."""
        text, structured = self.fields.get("text"), self.fields.get("structured_outputs")
        formats = self.fields.get("response_format"), isinstance(text, dict) and text.get("format")
        if any(isinstance(wanted, dict) and wanted.get("type") in JSON_FORMATS for wanted in formats):
            return True
        schemas = self._setting("json_schema", "guided_json"), isinstance(structured, dict) and structured.get("json")
        return any(schemas) or bool(self.dialect.json_lines and self.fields.get("format"))

    @property
    def forces_text(self) -> bool:
        """Whether it overrides the model's own choice of tokens, or asks for an echo that we can't tell from output."""
        echoes_ids = self.fields.get("echo") is True and any(isinstance(prompt, list) for prompt in self.prompts)
        shape = self.fields.get("response_format")
        shaped = self.wants_json or (isinstance(shape, dict) and shape.get("type") not in (None, "text"))
        return echoes_ids or shaped or self._rewards_repeats or any(map(self._setting, FORCING))

    @property
    def _rewards_repeats(self) -> bool:
        for name, neutral in NEUTRAL_PENALTIES.items():
            penalty = self._setting(name)
            is_unset = name == "repetition_penalty" and penalty == 0  # which is mlx-lm's default
            if isinstance(penalty, int | float) and penalty < neutral and not is_unset:
                return True
        return False

    @property
    def may_not_stop(self) -> bool:
        """Whether it makes the model go on past its own end."""
        return any(map(self._setting, NOT_STOPPING))

    @property
    def prompts(self) -> list[Any]:
        """The prompts of a batch, or the one prompt. Each is text or a list of token IDs; a chat has none."""
        prompt = self.fields.get("prompt", self.fields.get("input_ids", self.fields.get("text")))
        if isinstance(prompt, list) and all(isinstance(part, str | list) for part in prompt):
            return prompt
        return [prompt] if isinstance(prompt, str | list) else []

    @property
    def parts(self) -> int:
        """How many choices it asks for."""
        return max(len(self.prompts), 1) * (whole_number(self._setting("n", "n_cmpl")) or 1)

    def prompt(self, with_tools: bool = True) -> str:
        """Its text, in roughly the order in which the model reads it, without any template."""
        names = (name for name in PROMPT_FIELDS if with_tools or name != "tools")
        return "\n".join(text for name in names for text in _texts(self.fields.get(name)))


def decode_request(dialect: Dialect, exchange: Exchange) -> Request:
    """Read a request. One whose body can't be read gets a key of its own."""
    query = [part for part in exchange.target.partition("?")[2].split("&") if "=REDACTED" not in part]
    route = json.dumps([exchange.path, sorted(filter(None, query))]).encode()
    with suppress(ValueError, UnreadableEncoding):
        fields = engine_json(exchange.request.plain()[0])
        if isinstance(fields, dict):
            kept = {name: value for name, value in fields.items() if name not in NEUTRAL}
            return Request(hashlib.sha256(route + json.dumps(_canonical(kept)).encode()).hexdigest(), fields, dialect)
    # We can't tell what it asked, so it pairs with nothing.
    return Request(hashlib.sha256(route + b"%d" % exchange.id + exchange.request.body).hexdigest(), {}, dialect)


def _canonical(value: Any, ordered: bool = False, depth: int = 0) -> Any:
    if depth > limits.NESTING:
        raise ValueError("nested too deeply")
    if isinstance(value, dict):
        verbatim = ordered or value.get("type") == "tool_use"
        return {
            name: _canonical(value[name], ordered or name in ORDERED or (verbatim and name == "input"), depth + 1)
            for name in (value if ordered else sorted(value))
            if not (
                name == "cache_control" and isinstance(value[name], dict) and value[name].get("type") == "ephemeral"
            )
        }
    if isinstance(value, list):
        return [_canonical(item, ordered, depth + 1) for item in value]
    return int(value) if type(value) is float and value.is_integer() and not ordered else value


def _texts(value: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(value, dict | list):
        items = (
            (value[name] for name in sorted(value) if name not in NOT_PROMPT_TEXT) if isinstance(value, dict) else value
        )
        for item in items if depth < limits.NESTING else ():
            yield from _texts(item, depth + 1)
    elif value is not None:
        yield str(value)


def digest(value: object) -> bytes:
    """A short stand-in for any value from a request or a reply."""
    return hashlib.sha256(ascii(value).encode()).digest()[:16]
