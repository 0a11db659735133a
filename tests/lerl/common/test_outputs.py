"""A command replaces only the files that it wrote."""

import os
from unittest import mock

import pytest

from darlei.__main__ import main as darlei
from lerl.__main__ import main as lerl
from lerl.common import files
from lerl.common.errors import InputError
from lerl.common.runs.outputs import Outputs
from tests.fixtures.make import FORMAT_1

OURS = Outputs("ours", "Our subtitle", ("table.tex",))


def write(folder, *names, outputs=OURS, text="new"):
    outputs.check(folder)
    with outputs.writing(folder) as draft:
        for name in ("report.html", *names):
            files.write_text(draft / name, text)


def contents(folder):
    return {p.relative_to(folder).as_posix(): p.read_text() for p in folder.rglob("[!.]*.*")}


def test_its_own_files_are_replaced_or_removed_and_the_users_stay(tmp_path):
    write(tmp_path, "figures/a.png", "figures/b.png", "figures/c.png", text="old")
    (tmp_path / "figures/c.png").write_text("edited")
    (tmp_path / "notes.txt").write_text("mine")
    write(tmp_path, "figures/a.png")
    assert contents(tmp_path) == {
        "report.html": "new",
        "figures/a.png": "new",
        "figures/c.png": "edited",
        "notes.txt": "mine",
    }


@pytest.mark.parametrize("name", ["report.html", "table.tex", "figures/a.png"])
@pytest.mark.parametrize("was_ours", [False, True])
def test_a_file_of_the_users_is_named_and_nothing_is_written(tmp_path, name, was_ours):
    if was_ours:
        write(tmp_path, "table.tex", "figures/a.png", text="old")
    files.write_text(tmp_path / name, "mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{name} {'has been changed' if was_ours else 'is not'}"):
        write(tmp_path, "table.tex", "figures/a.png")
    assert contents(tmp_path) == before


def test_another_commands_results_stay(tmp_path):
    write(tmp_path, outputs=Outputs("theirs"))
    with pytest.raises(InputError, match="is not from `ours`"):
        write(tmp_path)


def test_a_command_that_died_as_it_wrote_can_be_given_again(tmp_path):
    write(tmp_path, "a.csv", "z.csv", text="old")
    replacing = files.replacing

    def dying_at_the_last(path, durable=False):
        if path == tmp_path / "z.csv":
            raise KeyboardInterrupt
        return replacing(path, durable)

    with mock.patch.object(files, "replacing", dying_at_the_last), pytest.raises(KeyboardInterrupt):
        write(tmp_path, "a.csv", "z.csv", text="half")
    assert set(contents(tmp_path).values()) == {"half", "old"}
    write(tmp_path, "a.csv", "z.csv")
    assert set(contents(tmp_path).values()) == {"new"}


def test_a_folder_from_before_the_record_is_known_by_its_report(tmp_path):
    (tmp_path / "report.html").write_text("<h1>Title</h1>\n<p>Our subtitle.</p>")
    (tmp_path / "table.tex").write_text("added a day later")
    then = (tmp_path / "report.html").stat().st_mtime
    os.utime(tmp_path / "table.tex", (then, then + 86_400))
    with pytest.raises(InputError, match=r"table\.tex"):
        write(tmp_path, "table.tex")
    os.utime(tmp_path / "table.tex", (then, then))
    write(tmp_path, "table.tex")
    assert set(contents(tmp_path).values()) == {"new"}


@pytest.mark.parametrize(
    ("main", "command", "name"),
    [
        (lerl, "compare lerl_compiled --out", "table.tex"),
        (lerl, "report lerl_compiled --out", "report.html"),
        (lerl, "evaluate lerl_compiled --out", "report.html"),
        (lerl, "sweep --gin_files=gin_configs/lerl/dqn_cartpole.gin --base_dir", "summary.csv"),
        (darlei, "compare darlei --out", "table.tex"),
        (darlei, "report darlei --out", "report.html"),
        (darlei, "transfer darlei --out", "scores.tex"),
        (darlei, "contest darlei darlei --game=sumo --out", "bout.mp4"),
        (darlei, "sweep --gin_files=gin_configs/darlei/demo.gin --base_dir", "report.html"),
    ],
)
def test_each_command_refuses_before_its_work(tmp_path, monkeypatch, capsys, main, command, name):
    monkeypatch.chdir(FORMAT_1)
    (tmp_path / name).write_text("mine")
    assert main([*command.split(), str(tmp_path)]) == 2
    assert f"{name} is not from" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
