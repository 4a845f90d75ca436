#!/bin/sh
# Qualifies each node with one seed, and then holds each against the others. Run it in a folder that all nodes share:
#   slurm.sh 'gpu[01-16]' 'llama-server -m /models/model.gguf --port "$PORT"' --partition=gpu --gpus-per-node=8
# Arguments after the second go to sbatch. MINUTES, SEED and OUT change the length, the prompts and the results' folder.
set -eu
[ $# -ge 2 ] || { echo "Usage: $0 NODES 'SERVER COMMAND' [SBATCH OPTION...]" >&2; exit 2; }
nodes=$(scontrol show hostnames "$1")
export SERVER="$2" MINUTES="${MINUTES:-10}" SEED="${SEED:-1}" NODES="$nodes"
shift 2
mkdir "${OUT:=fleet}"
cd "$OUT"

# An array can't name a node for each of its tasks, so it is held until each has been given one.
array=$(sbatch --parsable --hold --array="1-$(($(echo "$nodes" | wc -l)))" --nodes=1 --exclusive --no-requeue \
    --job-name=qualify --output=task-%a.log "$@" <<'END'
#!/bin/sh
export PORT=$((18000 + SLURM_ARRAY_TASK_ID))
exec receipt qualify --url "http://127.0.0.1:$PORT" --server "$SERVER" --seed "$SEED" --minutes "$MINUTES" \
    --output "$SLURMD_NODENAME"
END
)
array=${array%%;*}
task=0
for node in $nodes; do
    task=$((task + 1))
    scontrol update JobId="${array}_$task" ReqNodeList="$node"
done
scontrol release "$array"

# Every node's zip is named, so that one which never finished is a row too.
sbatch --wait --quiet --dependency="afterany:$array" --job-name=matrix --output=matrix.txt "$@" <<'END' || status=$?
#!/bin/sh
exec receipt matrix --peers $(printf '%s.zip\n' $NODES)
END
cat matrix.txt
exit "${status:-0}"
