"""A run's family tree, in the formats that phylogenetic tools read."""

from pathlib import Path

from darlei.analysis.history import History
from darlei.evolution.population import children_of
from lerl.common import files
from lerl.common.errors import InputError
from lerl.common.files import user_path


def export_phylogeny(run: str | Path, path: str | Path) -> None:
    """Writes the family tree of a `run`: the ALife standard's table to `.csv`, Newick to `.nwk`.

    Time counts the lifetimes that had finished when a body was born. In Newick, the founders hang
    from one root that has no name.
    """
    path = user_path(path)
    write = {".csv": _write_table, ".nwk": _write_newick}.get(path.suffix.lower())
    if write is None:
        raise InputError(f"--phylogeny {path} must end in .csv or .nwk.")
    if path.is_dir():
        raise InputError(f"--phylogeny {path} is a folder.")
    files.check_writable(path.parent, f"--phylogeny {path}")
    history = History.read(run)
    if not history.records:
        raise InputError(f"No lifetime in {history.run.path} has finished yet.")
    write(history, path)


def _births(history: History) -> dict[int, int]:
    return {
        id: 0 if record.parent is None else record.pool_size or place
        for place, (id, record) in enumerate(history.records.items())
    }


def _write_table(history: History, path: Path) -> None:
    births = _births(history)
    rows = [
        {"id": id, "ancestor_list": f"[{'NONE' if record.parent is None else record.parent}]"}
        | {"origin_time": births[id], "num_limbs": history.genotype(id).num_limbs}
        | record.columns("generation", "mutation", "fitness", "speed", "distance", "steps")
        for id, record in history.records.items()
    ]
    files.write_csv(path, rows)


def _write_newick(history: History, path: Path) -> None:
    births, children = _births(history), children_of(history.parents)
    clades: dict[int, str] = {}

    def below(id: int | None) -> str:
        return f"({','.join(map(clades.pop, children[id]))})" if children[id] else ""

    for id, parent in reversed(history.parents.items()):  # Children first, with no recursion.
        clades[id] = f"{below(id)}{id}:{0 if parent is None else births[id] - births[parent]}"
    files.write_text(path, f"{below(None)};\n")
