"""Words as tokens, and a chat template."""

import json
import re
import zlib
from typing import Any

TOKEN = re.compile(r"<[^<>\s]+>| ?\w+| ?[^\w\s]|\s")
TOKEN_ZERO = "!"
END, ASSISTANT = "<|end|>", "<|assistant|>"
THINK, END_THINK = "<think>", "</think>"


def tokenize(text: str) -> list[str]:
    return TOKEN.findall(text)


def token_id(token: str) -> int:
    return 0 if token == TOKEN_ZERO else 1 + zlib.crc32(token.encode(errors="replace")) % 150_000


def _text(content: Any) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def render(request: dict[str, Any]) -> list[str]:
    """A request's prompt. A last assistant message is left open, to be continued."""
    if "messages" not in request:
        return tokenize(request["prompt"])
    messages = [{"role": "system", "content": request["system"]}] if request.get("system") else []
    messages += request["messages"]
    text = "".join(f"<|{message['role']}|>{_text(message.get('content'))}{END}" for message in messages)
    if tools := request.get("tools"):
        text = f"<|tools|>{json.dumps([tool.get('function', tool)['name'] for tool in tools])}{END}{text}"
    if messages[-1]["role"] == "assistant":
        return tokenize(text.removesuffix(END))
    return tokenize(text + ASSISTANT + THINK * bool(request.get("chat_template_kwargs", {}).get("enable_thinking")))
