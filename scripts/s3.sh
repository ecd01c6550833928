#!/usr/bin/env bash
# Run the pipeline with its log and its warehouse on a MinIO server on loopback, and compare every
# table and the served bundle with those of a run on disk.
#
# `minio` must be on the PATH (conda-forge: minio-server). The first run fetches 640 MB of jars.
set -euo pipefail

cd "$(dirname "$0")/.."
python=${VENV:-.venv}/bin/python
command -v minio >/dev/null || { echo "error: there is no minio on the PATH" >&2; exit 1; }
data=$(mktemp -d)
address=127.0.0.1:${PORT:-9900}

# Every client is told where to go and as whom, so that none falls back to a real account.
unset "${!AWS_@}"
export AWS_ENDPOINT_URL=http://$address AWS_ALLOW_HTTP=true AWS_REGION=us-east-1
export AWS_ACCESS_KEY_ID=watchlift AWS_SECRET_ACCESS_KEY=local-$RANDOM$RANDOM$RANDOM
export AWS_EC2_METADATA_DISABLED=true WATCHLIFT_BUCKET=lake

mkdir "$data/$WATCHLIFT_BUCKET"
MINIO_ROOT_USER=$AWS_ACCESS_KEY_ID MINIO_ROOT_PASSWORD=$AWS_SECRET_ACCESS_KEY \
    MINIO_UPDATE=off MINIO_BROWSER=off MINIO_CALLHOME_ENABLE=off \
    minio server --quiet --address "$address" --certs-dir "$data/.certs" "$data" &
trap 'kill $! && wait; rm -rf "$data"' EXIT
curl --silent --fail --retry 30 --retry-delay 1 --retry-all-errors \
    "$AWS_ENDPOINT_URL/minio/health/cluster"

"$python" -m pytest -m system tests/system/test_s3.py "$@"
