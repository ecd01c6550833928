"""Peak memory of `watchlift trial fit` on a large Parquet table."""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.uplift_families import sample, segments

PART = 250_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=5_000_000)
    options, passed_on = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "trial")
        table.mkdir()
        for part in range(options.users // PART):
            trial = sample(segments, PART + part, seed=1)  # a different size draws different users
            rows = trial.features.assign(arm=trial.arm, minutes=trial.outcome)[:PART]
            pq.write_table(pa.Table.from_pandas(rows), table / f"{part:04}.parquet")
        command = [Path(sys.executable).with_name("watchlift"), "trial", "fit", table]
        roles = ["--arm", "arm", "--control", "0", "--outcome", "minutes"]
        subprocess.run([*command, *roles, "--out", f"{folder}/model", *passed_on], check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"Peak memory {used.ru_maxrss / 2**20:.2f} GiB, {used.ru_utime + used.ru_stime:.0f} CPU s"
    )


if __name__ == "__main__":
    main()
