#!/usr/bin/env bash
# Runs a raydet command as a Ray job, from this checkout's code and recipes. docs/clusters.md explains it.
#   jobs/submit.sh run ldenet --data s3://bucket/smoke --out s3://bucket/runs/a
#   jobs/submit.sh tune sweep-mcm --data s3://bucket/smoke --out s3://bucket/sweeps/a
#   jobs/submit.sh predict s3://bucket/runs/a/bundle s3://bucket/photos --out s3://bucket/boxes.csv
set -euo pipefail
cd "$(dirname "$0")/.."
exec ray job submit --runtime-env jobs/runtime-env.yaml -- python -m raydet "$@" --address auto
