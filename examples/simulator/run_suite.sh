#!/bin/sh
# The same dialogs on the simulator, with the cache off and then on. Arguments go to the second server.
set -eu
simulator="python3 '$(dirname "$0")' --port ${PORT:=18080}"
url=http://127.0.0.1:$PORT

receipt serve --mode off --reference --url "$url" --server "$simulator --cache off" -- receipt probe dialog --tokens 2048
receipt serve --mode on --url "$url" --server "$simulator $*" -- receipt probe dialog --tokens 2048
