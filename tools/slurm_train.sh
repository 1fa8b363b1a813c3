#!/usr/bin/env bash
# Usage: slurm_train.sh PARTITION JOB_NAME CONFIG WORK_DIR [arguments of train.py]
# Variables: GPUS, GPUS_PER_NODE, CPUS_PER_TASK, PORT and SRUN_ARGS.
: "${4:?usage: slurm_train.sh PARTITION JOB_NAME CONFIG WORK_DIR [arguments]}"
GPUS=${GPUS:-8}
GPUS_PER_NODE=${GPUS_PER_NODE:-$((GPUS < 8 ? GPUS : 8))}
[ -z "${PORT:-}" ] || export MASTER_PORT=$PORT  # by default, each job has a port of its own
# shellcheck disable=SC2086  # SRUN_ARGS holds several words
exec srun --partition="$1" --job-name="$2" --kill-on-bad-exit=1 \
    --ntasks="$GPUS" --ntasks-per-node="$GPUS_PER_NODE" --gres="gpu:$GPUS_PER_NODE" \
    --cpus-per-task="${CPUS_PER_TASK:-5}" ${SRUN_ARGS:-} \
    "${PYTHON:-python}" -u -m mmssl train "$3" --work-dir="$4" "${@:5}" --launcher slurm
