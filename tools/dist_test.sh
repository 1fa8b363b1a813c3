#!/usr/bin/env bash
# Usage: dist_test.sh CONFIG CHECKPOINT GPUS [arguments of test.py]
# Several nodes: set NNODES, NODE_RANK, MASTER_ADDR and PORT. Without GPUs, the ranks run on the CPU.
exec bash "$(dirname "$0")/launch.sh" "${3:?usage: dist_test.sh CONFIG CHECKPOINT GPUS [arguments]}" test "$1" "$2" "${@:4}"
