"""Words as tokens, and a chat template."""

import json
import re
import zlib
from typing import Any

TOKEN = re.compile(r"<[^<>\s]+>| ?\w+| ?[^\w\s]|\s")
TOKEN_ZERO = "!"
END, ASSISTANT = "<|end|>", "<|assistant|>"
THINK, END_THINK = "<think>", "</think>"
SPELLINGS: dict[int, str] = {}  # There is no vocabulary, so an ID stands for the last token that was given it.


def tokenize(text: str) -> list[str]:
    return TOKEN.findall(text)


def token_id(token: str) -> int:
    number = 0 if token == TOKEN_ZERO else 1 + zlib.crc32(token.encode(errors="replace")) % 150_000
    SPELLINGS[number] = token
    return number


def _placeholder(kind: str, value: object) -> str:
    """One token that stands for something which isn't text."""
    return f"<{kind}:{zlib.crc32(json.dumps(value).encode()):x}>"


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(
        _placeholder("image", part["image_url"]) if "image_url" in part else part.get("text", "")
        for part in content or ()
    )


def _tools(tools: list[dict[str, Any]]) -> str:
    """Their names, and a placeholder for each parameter that is itself an object."""
    functions = [tool.get("function", tool) for tool in tools]
    schemas = [function.get("parameters") or function.get("input_schema") or {} for function in functions]
    nested = [part for schema in schemas for part in schema.get("properties", {}).values() if "properties" in part]
    names = json.dumps([function["name"] for function in functions])
    return f"<|tools|>{names}{''.join(_placeholder('schema', part) for part in nested)}{END}"


def render(request: dict[str, Any]) -> list[str]:
    """A request's prompt. A last assistant message is left open, to be continued."""
    if "messages" not in request:
        prompt = request["prompt"]
        return tokenize(prompt) if isinstance(prompt, str) else [SPELLINGS.get(id, f"<{id:d}>") for id in prompt]
    messages = [{"role": "system", "content": request["system"]}] if request.get("system") else []
    messages += request["messages"]
    text = "".join(f"<|{message['role']}|>{_text(message.get('content'))}{END}" for message in messages)
    if tools := request.get("tools"):
        text = _tools(tools) + text
    if messages[-1]["role"] == "assistant":
        return tokenize(text.removesuffix(END))
    thinks = request.get("chat_template_kwargs", {}).get("enable_thinking")
    return tokenize(text + ASSISTANT + (THINK if thinks else ""))
