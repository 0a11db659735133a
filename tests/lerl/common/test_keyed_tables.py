"""A table gives the same numbers however a spreadsheet saved it."""

import numpy as np
import pytest
from numpy.testing import assert_equal

from lerl.common.errors import InputError
from lerl.common.reporting.tables import read_table


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "table.csv").write_bytes(text.encode(encoding))
    return read_table(tmp_path / "table.csv", ["step"], ["loss"], with_others=True)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Step;LOSS;rate\r\n0;0,5;1E-03\r\n1;1,250;\r\n", "utf-8-sig"),
        ("step\tloss\trate\r\n1\t1.25\r\n0\t0.5\t0.001\r\n", "utf-16"),
        ('notes,step,loss,rate\n"café; 2,\nlines",0,0.5,0.001\n7,1,1.25,\n', "cp1252"),
        ("sep=;\nMy run;;\n\nstep;loss;rate;\n0;0.5;0.001;\n;;;\n1;1.25;;\n", "utf-8"),
        ('"step","loss","rate"\n"0","0,5","0,001"\n"1","1,25",""\n', "utf-8"),
    ],
)
def test_each_spelling_gives_the_same_numbers(tmp_path, text, encoding):
    expected = {"step": [0, 1], "loss": [0.5, 1.25], "rate": [0.001, np.nan]}
    assert_equal(read(tmp_path, text, encoding), expected)


def test_a_comma_groups_thousands_where_points_are_decimal(tmp_path):
    assert read(tmp_path, 'step,loss\n0,"1,250"\n1,0.5\n')["loss"].tolist() == [1250, 0.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step;loss\n0;2\n1;1,250\n", r"csv:3 is damaged: loss is '1,250'"),
        ("step;loss\n0;0,5\n1;1.250\n", r"csv:3 is damaged: loss is '1.250'"),
        ("step,loss\n0,high\n", r"csv:2 is damaged: loss is 'high'"),
        ("step,loss\n0,0,5\n", "csv:2 is damaged: it has more cells"),
        ("step,los\n0,1\n", "no column loss"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)
