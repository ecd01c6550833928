"""spark-submit jobs/backlog.py --config FILE --date DAY: bring the days before DAY up to date."""

from watchlift.cli.backlog import main

if __name__ == "__main__":
    main()
