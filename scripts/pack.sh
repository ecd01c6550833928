#!/usr/bin/env bash
# Pack what a cluster's executors need, and write the spark-submit settings that ship it.
#
#   scripts/pack.sh FOLDER
#   spark-submit --properties-file FOLDER/spark.properties jobs/ingest.py --config FILE --date D
#
# Run it on the executors' operating system and processor. VENV is watchlift's environment.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
python=${VENV:-$root/.venv}/bin/python
mkdir -p "${1:?usage: $0 FOLDER}/jars"
out=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Executors only score, so they need no torch. Spark brings pyspark, and the driver sends watchlift.
"$python" -m pip freeze --exclude-editable | grep == >"$work/versions.txt"
"$python" -m pip install --quiet --no-compile --target "$work/environment" \
    --constraint "$work/versions.txt" \
    deltalake lightgbm numpy onnxruntime pandas psutil pyarrow pydantic pyyaml safetensors scipy \
    threadpoolctl tzdata
(cd "$work/environment" && tar -cf "$out/environment.tar" --exclude tests --exclude include -- *)

"$python" -m watchlift jars | tr , '\n' | while read -r jar; do cp "$jar" "$out/jars"; done

uri=$("$python" -c 'import pathlib, sys; print(pathlib.Path(sys.argv[1]).as_uri())' "$out")
version=$("$python" -c 'import sys; print(*sys.version_info[:2], sep=".")')
cat >"$out/spark.properties" <<EOF
spark.jars $uri/jars/*.jar
spark.archives $uri/environment.tar#environment
spark.executorEnv.PYTHONPATH environment
spark.pyspark.python python$version
spark.pyspark.driver.python $("$python" -c 'import sys; print(sys.executable)')
EOF
echo "Pass --properties-file $out/spark.properties to spark-submit."
