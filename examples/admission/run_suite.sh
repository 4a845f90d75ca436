#!/bin/sh
# Four modes in eight server starts, mirrored. PROTECTED=admit_2k runs the wrong build under the last label.
set -eu
cd "$(dirname "$0")"
export PYTHONPATH="../simulator:${PYTHONPATH-}"

workloads='set -e
receipt probe dialog --tokens 2047,2048,2049,8192,16384 --reply-tokens 16
receipt probe dialog --tokens 2048 --thinking --reply-tokens 16
receipt probe concurrent --tokens 2200 --reply-tokens 32 --repeats 1
receipt probe pressure --tokens 8192,2200
receipt probe cancel --tokens 2200 --reply-tokens 128'

block() { # mode, build, the server's options, the mode's role
    receipt serve --mode "$1" ${4-} --url "http://127.0.0.1:${PORT:=18080}" \
        --server "python3 builds/$2.py --port $PORT ${3-}" -- sh -c "$workloads"
}

receipt step build -- python3 -m compileall -q ../simulator builds
receipt step unit-tests -- python3 ../sinks/check.py ../sinks/sinks_and_window.py

block off base "--cache off" --reference
block 4k base
block 2k admit_2k
block protected "${PROTECTED:=protected}"
block protected "$PROTECTED"
block 2k admit_2k
block 4k base
block off protected "--cache off" --reference
