"""Runs a study, writes its table of runs and its figure, and prints what it found.

    python -m benchmarks.studies lerl_study runs/lerl_study

The same command continues it. With --keep_rows and a whole table, it only prints and draws.
"""

import argparse
from pathlib import Path

from benchmarks.studies import darlei_studies, findings, lerl_studies
from benchmarks.studies.study import GIN, read_rows, run_study
from lerl.common.conditions import read_sweep
from lerl.common.stopping import exit_status

STUDIES = lerl_studies.STUDIES | darlei_studies.STUDIES


def run(flags):
    study, table = STUDIES[flags.study], flags.results / f"{flags.study}.csv"
    run_study(study, flags.out, table, flags.keep_rows, flags.parallel)
    rows, conditions = read_rows(table), list(read_sweep(GIN / study.sweep).conditions)
    pairs = study.pairs or [(name, conditions[0]) for name in conditions[1:]]
    if study.beside:
        rows += read_rows(flags.results / f"{study.beside}.csv")
    print(findings.tables(rows, conditions, pairs, flags.measure))
    if study.published:
        print(f"\n{findings.iqm_tables(rows, conditions, pairs, study.published, flags.measure)}")
    flags.out.mkdir(parents=True, exist_ok=True)
    (flags.out / f"{flags.study}.png").write_bytes(findings.figure(rows, conditions))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("study", choices=STUDIES)
    add("out", type=Path, help="for the runs and the figure")
    add("--results", type=Path, default=Path(__file__).parents[1] / "results", help="for the table")
    add("--keep_rows", action="store_true", help="run only the cells that the table lacks")
    add("--measure", default="score", help="the column to print")
    add("--parallel", type=int, help="cells at once (default: the cores)")
    flags = parser.parse_args()
    return exit_status(lambda: run(flags))


if __name__ == "__main__":
    raise SystemExit(main())
