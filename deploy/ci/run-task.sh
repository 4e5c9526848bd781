#!/bin/sh
# Runs one task with nobody to ask, and keeps its review page and patch, also if the task fails.
# Usage, in the repository: run-task.sh FOLDER TASK [options for `fuse init`]
set -eu
results=$1 task=$2
shift 2
mkdir -p "$results"
fuse init --profile autonomous --sandbox-level landlock "$@"
code=0
fuse -- "$task" </dev/null >"$results/answer.txt" || code=$?
fuse review --html "$results/review.html"
fuse diff >"$results/changes.patch"
exit "$code"
