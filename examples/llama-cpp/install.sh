#!/bin/sh
# Installs programs from conda-forge into a folder. Usage: install.sh FOLDER PACKAGE...
set -eu
folder=$1
shift
for tool in micromamba mamba conda; do
    if command -v $tool >/dev/null; then
        [ -d "$folder/conda-meta" ] && verb=install || verb=create
        exec $tool $verb --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$@"
    fi
done
echo "Neither llama-server nor micromamba or conda is on PATH. Install one of them:" >&2
echo "  brew install llama.cpp, or a release from https://github.com/ggml-org/llama.cpp/releases" >&2
exit 1
