#!/bin/sh
# A job script that chooses its solver by the exit status: 0 is yes, 1 is no, and 2 is a mistake in the command.
gpucensus check --api cuda --min-memory 16GB
case $? in
    0) echo "Solving on the GPU" ;;
    1) echo "Solving on the CPU" ;;
    *) exit 2 ;;
esac
