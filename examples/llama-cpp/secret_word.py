"""Asks llama-server for a secret word, from a saved and restored slot. Usage: secret_word.py SLOT_FOLDER [splice]

With `splice`, the restored file names one prompt's tokens and holds another's KV entries: a truly corrupt cache.
"""

import json
import os
import sys
import urllib.request
from pathlib import Path

WORDS = ("banana", "window")
HEADER_BYTES = 12  # then come the token IDs, four bytes each; their number is the header's last field


def post(path: str, **body: object) -> None:
    url, headers = os.environ["RECEIPT_BASE_URL"] + path, {"Content-Type": "application/json"}
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()


def ask(word: str, tokens: int) -> None:
    prompt = f"The secret word is {word}. Remember the secret word and say it when you are asked. The secret word is"
    post("/completion", prompt=prompt, n_predict=tokens, temperature=0, return_tokens=True, n_probs=2)


def main(slots: Path, splice: bool) -> None:
    for word in WORDS:
        ask(word, 1)
        post("/slots/0?action=save", filename=word)
    first, second = ((slots / word).read_bytes() for word in WORDS)
    tokens_end = HEADER_BYTES + 4 * int.from_bytes(first[HEADER_BYTES - 4 : HEADER_BYTES], "little")
    (slots / "restored").write_bytes(first[:tokens_end] + (second if splice else first)[tokens_end:])
    post("/slots/0?action=restore", filename="restored")
    ask(WORDS[0], 8)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] == ["splice"])
