#!/bin/sh
# Sends a prompt, and then the same one without its tokens 20 to 59. Exits 1 if only the first is answered.
url=${1:?Usage: reproduce.sh URL}

ask() {
    curl --silent --show-error --fail --output /dev/null "$url/completion" --data "{\"prompt\": [$1], \"n_predict\": 1}"
}
tokens() {
    seq "$1" "$2" | paste -s -d , -
}

ask "$(tokens 1000 1259)" || exit 2
if ! ask "$(tokens 1000 1019),$(tokens 1060 1263)"; then
    echo "The server answered the first prompt, and not the one that made it shift its keys."
    exit 1
fi
echo "The server answered both prompts."
