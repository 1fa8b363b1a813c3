#!/usr/bin/env bash
# Usage: launch.sh GPUS COMMAND [arguments]: runs `mmssl COMMAND` (train, test, label or predict) on GPUS ranks.
exec "${PYTHON:-python}" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" --node_rank="${NODE_RANK:-0}" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${PORT:-29500}" \
    --nproc_per_node="${1:?usage: launch.sh GPUS COMMAND [arguments]}" \
    -m -- mmssl "${@:2}" --launcher pytorch
