#!/usr/bin/env bash
# Shows that llama.cpp answers a request that names no adapter from the keys of the last adapter that was named.
# Exits 1 if that reply differs from the cold one, 0 if it doesn't, and 2 if the server gave no reply.
set -euo pipefail
url=${1:?Usage: reproduce.sh URL}
trap 'exit 2' ERR

reply() {
    jq -n "{prompt: [range(300; 500)], n_predict: 4, temperature: 0, $1}" \
        | curl --silent --show-error --fail --max-time 60 --data @- "$url/completion" | jq -e .content
}

reply 'lora: [{id: 0, scale: 1}]' >/dev/null
warm=$(reply 'cache_prompt: true')
cold=$(reply 'cache_prompt: false')
printf 'From the cache: %s\nCold:           %s\n' "$warm" "$cold"
[ "$warm" = "$cold" ] || exit 1
