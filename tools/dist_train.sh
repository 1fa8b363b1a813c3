#!/usr/bin/env bash
# Usage: dist_train.sh CONFIG GPUS [arguments of train.py]
# Several nodes: set NNODES, NODE_RANK, MASTER_ADDR and PORT. Without GPUs, the ranks run on the CPU.
exec bash "$(dirname "$0")/launch.sh" "${2:?usage: dist_train.sh CONFIG GPUS [arguments]}" train "$1" "${@:3}"
