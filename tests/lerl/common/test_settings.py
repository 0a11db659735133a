import dataclasses
import pickle
from collections.abc import Callable
from typing import Literal

import pytest

from lerl.common.errors import InputError
from lerl.common.settings import Count, Fraction, Settings


@dataclasses.dataclass(frozen=True)
class Example(Settings):
    count: Count = 1
    cycle: Count | None = None
    share: Fraction = 0.5
    kind: Literal["a", "bee"] = "a"
    sizes: tuple[Count, ...] = ()
    flag: bool = False
    part: Callable[..., int] = len

    def check(self):
        if self.cycle is not None and self.cycle > self.count:
            self.refuse("cycle", "must be at most count.")


def test_values_take_the_annotated_types():
    example = Example(count=1e6, share=1, sizes=[2, 3.0])
    assert repr((example.count, example.share, example.sizes)) == "(1000000, 1.0, (2, 3))"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"count": 0}, "Example.count must be at least 1, not 0."),
        ({"count": 1.5}, "Example.count must be a whole number, not 1.5."),
        ({"count": True}, "Example.count must be a whole number, not True."),
        ({"count": "5"}, "Example.count must be a whole number, not '5'."),
        ({"count": 2**31}, "Example.count must be at most 2147483647, not 2147483648."),
        ({"cycle": 0}, "Example.cycle must be at least 1 or None, not 0."),
        ({"cycle": 2}, "Example.cycle must be at most count."),
        ({"share": 1.1}, "Example.share must be at least 0 and at most 1, not 1.1."),
        ({"share": float("nan")}, "Example.share must be a finite number, not nan."),
        ({"kind": "c"}, "Example.kind must be one of 'a', 'bee', not 'c'."),
        ({"kind": "Bea"}, "Example.kind must be one of 'a', 'bee', not 'Bea'. Did you mean bee?"),
        ({"sizes": [0]}, "Example.sizes must be a list whose items are each at least 1, not [0]."),
        ({"flag": "False"}, "Example.flag must be True or False, not 'False'."),
        ({"part": "len"}, "Example.part must be a function or class (in Gin, @name), not 'len'."),
    ],
)
def test_a_bad_value_is_named_also_from_another_process(values, message):
    with pytest.raises(InputError) as refusal:
        Example(**values)
    assert str(pickle.loads(pickle.dumps(refusal.value))) == message
