"""A server that costs little, and the load that the benchmark puts on it. Run as a module, it listens on a port."""

import heapq
import json
import random
import re
import selectors
import socket
import sys
import time

from receipt.send.prompts import ADJECTIVES, NOUNS, PLACES, VERBS

WORDS = (*NOUNS, *ADJECTIVES, *VERBS, *PLACES)
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
# The shape and size of llama-server's events.
EVENT = (
    'data: {"choices":[{"finish_reason":%s,"index":0,"delta":%s}],"created":1798166485,"id":"chatcmpl-%032x",'
    '"model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"%s}\n\n'
)
END = b"\r\n0\r\n\r\n"


def events(number, count):
    """Requests 2n and 2n + 1 get the same reply, the second from the cache."""
    pick, name = random.Random(number // 2), random.Random(-number - 1).getrandbits(128)
    texts = [EVENT % ("null", json.dumps({"content": " " + pick.choice(WORDS)}), name, "") for _ in range(count - 1)]
    timings = f',"timings":{{"cache_n":{number % 2 * 99},"prompt_n":{100 - number % 2 * 99},"predicted_n":{count - 1}}}'
    return [*texts, EVENT % ('"length"', "{}", name, timings) + "data: [DONE]\n\n"]


def chunks(number, count):
    framed = [b"%x\r\n%b\r\n" % (len(text), text.encode()) for text in events(number, count)]
    framed[0] = HEAD + framed[0]
    framed[-1] += b"0\r\n\r\n"
    return framed


def request(number, count, gap_s=0.0, origin="", headers="", stamped=False):
    prompt = " ".join(random.Random(number // 2).choices(WORDS, k=100))
    body = json.dumps({"messages": [{"role": "user", "content": prompt}], "temperature": 0, "stream": True})
    plan = f"X-Request-Id: plan {number} {count} {gap_s} {stamped:d}\r\n"
    head = f"POST {origin}/v1/chat/completions HTTP/1.1\r\nHost: bench\r\n{plan}{headers}"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def serve(port):
    selector, due, received = selectors.DefaultSelector(), [], {}
    listener = socket.create_server(("127.0.0.1", port), backlog=4096)
    selector.register(listener, selectors.EVENT_READ)
    ready = {}
    while True:
        for key, _ in selector.select(max(0, due[0][0] - time.monotonic()) if due else None):
            if key.fileobj is listener:
                sock = listener.accept()[0]
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(sock, selectors.EVENT_READ)
                continue
            data = received[sock] = received.pop(sock := key.fileobj, b"") + (more := _receive(sock))
            if not more or data.startswith(b"GET"):
                selector.unregister(sock)
                del received[sock]
                if more:
                    sock.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                sock.close()
            elif data.endswith(b"}"):
                del received[sock]
                number, count, gap_s, stamped = re.search(rb"plan (\d+) (\d+) (\S+) (\d)", data).groups()
                if (number, count) not in ready:
                    ready = {(number, count): chunks(int(number), int(count))}
                parts = ready[number, count] if float(gap_s) else [b"".join(ready[number, count])]
                first_s = time.monotonic() + float(gap_s) * random.random()
                heapq.heappush(due, (first_s, sock.fileno(), sock, parts[::-1], float(gap_s), stamped == b"1"))
        while due and due[0][0] <= time.monotonic():
            at_s, order, sock, parts, gap_s, stamped = heapq.heappop(due)
            part = parts.pop()
            sock.sendall(part.replace(b"1798166485", b"%010d" % stamp_us()) if stamped else part)
            if parts:
                heapq.heappush(due, (at_s + gap_s, order, sock, parts, gap_s, stamped))


def stamp_us():
    """Ten digits, as the `created` field that carries it has."""
    return 10**9 + time.monotonic_ns() // 1000 % (9 * 10**9)


def _receive(sock):
    try:
        return sock.recv(1 << 20)
    except ConnectionError:
        return b""


def drain(socks):
    """Read one reply from each."""
    with selectors.DefaultSelector() as selector:
        for sock in socks:
            selector.register(sock, selectors.EVENT_READ, bytearray())
        while selector.get_map():
            ready = selector.select(60)
            assert ready, "a stream stalled"
            for key, _ in ready:
                data = key.fileobj.recv(1 << 20)
                assert data, "a stream was cut"
                key.data[:] = (key.data + data[-len(END) :])[-len(END) :]
                if key.data == END:
                    selector.unregister(key.fileobj)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
