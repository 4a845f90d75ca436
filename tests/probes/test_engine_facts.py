"""What a probe sends to engines that can't run here. The server is a stand-in that only gives the engine's name."""

import json

from click.testing import CliRunner

from receipt.cli import main
from tests.drafts import whole
from tests.servers import Scripted, reply


def chats_sent_to(owner, *probe):
    listing = {"data": [{"id": "listed", "owned_by": owner}]}
    with Scripted(lambda request: request.send(reply(whole() if request.method == "POST" else listing))) as server:
        CliRunner().invoke(main, ["probe", *probe, "--url", server.url, "--cases", "1"], catch_exceptions=False)
    return [json.loads(request.body) for request in server.posts if request.target == "/v1/chat/completions"]


def test_ds4_is_asked_by_the_name_that_turns_thinking_off():
    assert {chat["model"] for chat in chats_sent_to("ds4.c", "rewind")} == {"deepseek-chat"}


def test_tensorrt_llm_is_asked_for_logprobs_and_made_cold_with_a_salt():
    chats = chats_sent_to("tensorrt_llm", "needle", "--depths", "50", "--tokens", "1000")
    assert any(chat.get("cache_salt") and chat.get("top_logprobs") for chat in chats)
