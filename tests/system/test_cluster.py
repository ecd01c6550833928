"""A standalone master and two workers, whose Python has neither watchlift nor any package."""

import os
import subprocess
import sys
import venv
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pyspark
import pytest

from tests.support import all_tables, assert_same_tables
from tests.system import rig
from watchlift.config import load

pytestmark = pytest.mark.system


@pytest.fixture
def cluster(tmp_path):
    """The master's address, and the workers' processes."""
    venv.create(tmp_path / "python", symlinks=True)
    bare = tmp_path / "python/bin"
    env = {
        "PATH": f"{bare}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": "",
        "SPARK_HOME": str(Path(pyspark.__file__).parent),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_SCALA_VERSION": "2.13",
        "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
    }
    for module in ("watchlift", "numpy"):
        assert subprocess.run([bare / "python", "-c", f"import {module}"], env=env).returncode
    port = rig.free_port()
    address = f"spark://127.0.0.1:{port}"
    with ExitStack() as stack:

        def start(name, role, *arguments):
            main = f"org.apache.spark.deploy.{role.lower()}.{role}"
            command = [f"{env['SPARK_HOME']}/bin/spark-class", main, "--host", "127.0.0.1"]
            command += ["--webui-port", "0", *arguments]
            return stack.enter_context(rig.running(command, tmp_path / f"{name}.log", **env))

        start("master", "Master", "--port", str(port))
        size = ["--cores", "1", "--memory", "1g"]
        yield address, [start(n, "Worker", *size, "--work-dir", n, address) for n in ("a", "b")]


def executor_in_python(workers):
    """An executor that has begun to run a kernel."""
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            for executor in psutil.Process(worker.pid).children():
                if any("pyspark.daemon" in child.cmdline() for child in executor.children()):
                    return executor
    return None


def test_a_cluster_that_loses_an_executor_gives_the_tables_of_a_local_run(clean, cluster, tmp_path):
    address, workers = cluster
    packed, log = tmp_path / "packed", tmp_path / "driver.log"
    pack = [rig.ROOT / "scripts/pack.sh", packed]
    subprocess.run(pack, env={**os.environ, "VENV": sys.prefix}, check=True)
    small = {"spark.sql.shuffle.partitions": "3", "spark.databricks.delta.snapshotPartitions": "1"}
    config = rig.variant(
        clean, "cluster", spark=small | rig.LITTLE_DATA | {"spark.ui.enabled": "false"}
    )
    command = [
        *("spark-submit", "--master", address, "--properties-file", packed / "spark.properties"),
        *(rig.ROOT / "jobs/catch_up.py", "--config", config, *rig.span(clean.days)),
    ]
    # With an empty cache, the packed jars are the only ones short of Maven.
    env = {"SPARK_LOCAL_IP": "127.0.0.1", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    with rig.running(command, log, **env) as driver:
        rig.wait_for(lambda: executor_in_python(workers), driver, log).kill()
        assert driver.wait() == 0, log.read_text()[-5000:]

    assert "Lost executor" in log.read_text()
    assert not (tmp_path / "cache/watchlift").exists()
    assert_same_tables(all_tables(load(config)), all_tables(clean.config))
