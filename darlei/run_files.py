"""Where a DARLEI run keeps its files. Training writes them, and analysis reads them."""

from pathlib import Path
from typing import NamedTuple

SYSTEM = "darlei"
INDIVIDUALS = "individuals.jsonl"
BODIES = "bodies"
LOG = "train.log"


class BodyFiles(NamedTuple):
    model: Path
    job: Path
    policy: Path
    curve: Path
    rewards: Path
    walk: Path


def body_files(run: Path, id: int) -> BodyFiles:
    endings = ("xml", "job.json", "policy.npz", "curve.csv", "rewards.json", "walk.npy")
    return BodyFiles(*(run / BODIES / f"{id}.{ending}" for ending in endings))
