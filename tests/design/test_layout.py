"""Keys that come a few at a time must give the layout that `extended` gives."""

import pickle
import random
import tracemalloc

import pytest

from streamlin.design import layout as layouts
from streamlin.design.layout import Layout, TooManyLevels
from streamlin.limits import MAX_LEVELS
from streamlin.terms import usual_term
from streamlin.terms.primitives import Column

EMPTY = Layout(tuple(usual_term(Column(name, "category")) for name in "ab"), classes=(False, True))


def test_new_keys_get_the_positions_that_extending_gives(monkeypatch):
    monkeypatch.setattr(layouts, "_MOST_RECENT_KEYS", 7)
    draws = random.Random(0)
    history = [(EMPTY, EMPTY)]
    for step in range(40):
        # Some steps branch off an earlier layout, as a batch that fails does.
        ours, expected = history[-1] if step % 5 else draws.choice(history)
        keys = [(draws.choice("ab"), "level", f"{step}-{draws.randrange(2)}") for _ in range(3)]
        grown = ours.with_new_keys(keys)
        assert ours.union(grown).width == grown.width
        history.append((grown, expected.extended(keys)))
    every_key = {key for _, expected in history for key in expected.keys}
    for ours, expected in history:
        positions = {key: place for place, key in enumerate(expected.keys, expected.keys_start)}
        assert {key: ours.position_of(key) for key in every_key} == dict.fromkeys(every_key) | positions
        assert (ours.width, ours.groups, ours.classes) == (expected.width, expected.groups, expected.classes)
        assert pickle.loads(pickle.dumps(ours)).keys == ours.keys == expected.keys


def test_a_new_key_copies_no_others_and_still_meets_the_limit():
    layout = EMPTY.extended(("a", "level", str(level)) for level in range(MAX_LEVELS - 2))
    tracemalloc.start()
    for level in "xy":
        grown = layout.with_new_keys([("a", "level", level)])
        assert not len(layout.moves_to(layout.union(grown))[1])
        layout = grown
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * MAX_LEVELS // 4
    with pytest.raises(TooManyLevels):
        layout.with_new_keys([("a", "level", "z")])
