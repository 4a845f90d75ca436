#!/bin/sh
# A resend after a short reply and after a long one. CANDIDATE="--fault unguarded-rewind" removes the candidate's guard.
set -eu
cd "$(dirname "$0")"

block() { # mode, the server's options, the mode's role
    receipt serve --mode "$1" ${3-} --url "http://127.0.0.1:${PORT:=18080}" \
        --server "python3 ../simulator --port $PORT $2" -- receipt probe rewind --tokens 300 --reply-tokens 400
}

block off "--cache off" --reference
block unguarded "--cache live --fault unguarded-rewind" --negative-control
block guarded "--cache live ${CANDIDATE-}"
