#!/bin/sh
# Three versions of an eviction rule. With the argument `lie`, a wrong one says that it passed.
set -eu
cd "$(dirname "$0")"

receipt step suffix-only --expect-exit 1 -- python3 check.py suffix_only.py
receipt step admits-future --expect-exit 1 -- python3 check.py admits_future.py "$@"
receipt step sinks-and-window -- python3 check.py sinks_and_window.py
