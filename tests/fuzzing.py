"""Strategies that damage a file a little."""

import json

from hypothesis import settings
from hypothesis import strategies as st

fuzz = settings(max_examples=150)
leaves = st.sampled_from([None, True, 0, 1, -1, 0.5, 1e6, 1e308, 10**400, "", "DQN", "é"])
values = st.recursive(
    leaves,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("A.b"), inner),
    max_leaves=4,
)


def changed(record):
    """`record`, with up to two of its values replaced."""
    return st.dictionaries(st.sampled_from(list(record)), values, max_size=2).map(record.__or__)


def damaged(contents):
    """Bytes as they are, or with a stretch replaced."""

    def splice(data, start, length, new):
        start %= len(data) + 1
        return data[:start] + new + data[start + length :]

    places = st.integers(0, 10_000), st.integers(0, 3)
    return contents | st.builds(splice, contents, *places, st.binary(max_size=3))


def as_json(strategy):
    return damaged(strategy.map(lambda value: json.dumps(value).encode() + b"\n"))
