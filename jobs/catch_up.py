"""spark-submit jobs/catch_up.py --config FILE: redo every day that is missing or stale."""

from watchlift.cli.pipeline import submit

if __name__ == "__main__":
    submit("--stale")
