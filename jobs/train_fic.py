"""spark-submit jobs/train_fic.py --config FILE --date DAY [--until DAY]"""

from watchlift.cli.pipeline import submit

if __name__ == "__main__":
    submit("train_fic")
