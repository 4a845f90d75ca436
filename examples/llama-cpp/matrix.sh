#!/bin/sh
# Records a baseline and three configurations of real llama-server. Prints their matrix against the baseline, and
# then as peers, with none of them trusted.
# Usage: MODEL=model.gguf matrix.sh
set -eu
server="llama-server -m '$MODEL' --port ${PORT:=18080} -t 1 -c 2048"
probe="receipt probe turnover --tokens 96 --cases 10 --reply-tokens 6 --controls"
record() { receipt record -o "$1" -- receipt serve --mode on --url "http://127.0.0.1:$PORT" --server "$server $2" -- $probe; }

record base ""
record same ""
record rope "--rope-freq-base 20000" # another RoPE base computes other numbers
record slow "-ub 1"                  # one token to a batch makes prefill slow

printf '[baseline]\nmax_slowdown = 2\n' > gate.toml
receipt matrix same rope slow --baseline base --policy gate.toml || true
receipt matrix base same rope slow --peers --policy gate.toml
