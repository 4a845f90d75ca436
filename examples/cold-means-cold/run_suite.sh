#!/bin/sh
# Needles in haystacks, on a server behind an API key. Arguments go to the probe, and FAULT to the server.
set -eu
cd "$(dirname "$0")"
SIMULATOR_API_KEY=$(python3 -c 'import secrets; print(secrets.token_hex(16))')
export SIMULATOR_API_KEY

receipt serve --mode quantised-kv --url "http://127.0.0.1:${PORT:=18080}" \
    --server "python3 ../simulator --port $PORT ${FAULT:+--fault $FAULT}" \
    -- receipt probe needle --tokens 4096,16384 --repeats 3 --api-key-env SIMULATOR_API_KEY "$@"
