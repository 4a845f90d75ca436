#!/bin/sh
# A long run of agent-like traffic. FAULT switches on a bug in the candidate.
set -eu
cd "$(dirname "$0")"

workloads='set -e
receipt probe dialog --cases 1 --tokens 127,128,129,255,256,257,511,512,513,1023,1024,1025
receipt probe agent --cases 6
receipt probe turnover --cases 100'

block() { # mode, the server's options, the mode's role
    receipt serve --mode "$1" ${3-} --url "http://127.0.0.1:${PORT:=18080}" \
        --server "python3 ../simulator --port $PORT --entries 64 $2" -- sh -c "$workloads"
}

receipt step build -- python3 -m compileall -q ../simulator
receipt step unit-tests -- python3 ../sinks/check.py ../sinks/sinks_and_window.py
block off "--cache off" --reference
block patched "${FAULT:+--fault $FAULT}"
