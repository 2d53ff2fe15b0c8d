from collections import Counter
from itertools import combinations

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from scenelab.datasets.label_sets import MULTILABEL, format_label_set
from scenelab.datasets.manifest import Sample
from scenelab.datasets.splits import (
    FOLD_COUNT,
    cap_samples_per_class,
    count_strata,
    draw_folds,
    draw_split,
)

SEEDS = st.integers(0, 1000)
# A label, a content ID and a group. Rows with equal content IDs are identical files.
ROWS = st.tuples(st.sampled_from("abc"), st.integers(0, 60), st.sampled_from(["", "", *"uvwxyz"]))


@st.composite
def generate_samples(draw):
    rows = draw(st.lists(ROWS, min_size=1, max_size=60))
    return [
        Sample(str(index), label, "", str(content_id), group)
        for index, (label, content_id, group) in enumerate(rows)
    ]


def make_distinct_samples(count_per_class):
    names = [f"{label}{index}" for label in "ab" for index in range(count_per_class)]
    return [Sample(name, name[0], sha256=name) for name in names]


def assert_blocks_undivided(samples, assignments):
    for first, second in combinations(samples, 2):
        if first.sha256 == second.sha256 or first.group == second.group != "":
            assert assignments[first.path] == assignments[second.path]


@given(generate_samples(), SEEDS)
def test_split_keeps_blocks_undivided_and_every_class_in_training(samples, seed):
    drawn = draw_split(samples, 0.25, seed)
    assert_blocks_undivided(samples, {sample.path: sample.split for sample in drawn})
    assert {s.label for s in drawn if s.split == "train"} == {s.label for s in samples}
    assert sorted(drawn) == sorted(draw_split(samples[::-1], 0.25, seed))


@given(generate_samples(), SEEDS)
def test_folds_keep_blocks_undivided_and_every_class_in_training(samples, seed):
    folds = draw_folds(samples, set(), seed)
    assert_blocks_undivided(samples, folds)
    for fold in range(FOLD_COUNT):
        assert {s.label for s in samples if folds[s.path] != fold} == {s.label for s in samples}


@settings(max_examples=20)
@given(SEEDS)
def test_split_is_stratified_and_stable_when_samples_are_added(seed):
    original = draw_split(make_distinct_samples(100), 0.25, seed)
    assert Counter(s.label for s in original if s.split == "test") == {"a": 25, "b": 25}
    assert len(set(original) - set(draw_split(make_distinct_samples(102), 0.25, seed))) <= 4
    assert set(original) != set(draw_split(make_distinct_samples(100), 0.25, seed + 1))


@given(SEEDS)
def test_large_group_stays_out_of_the_test_split(seed):
    # Three groups of 20 samples, and one of 140.
    samples = [
        sample._replace(group=str(min(index % 100 // 10, 3)))
        for index, sample in enumerate(make_distinct_samples(100))
    ]
    assert sum(sample.split == "test" for sample in draw_split(samples, 0.25, seed)) == 40


def test_lower_cap_keeps_a_subset_of_a_higher_cap():
    samples = draw_split(make_distinct_samples(40), 0.25, 0)
    smaller = cap_samples_per_class(samples, {"train": 5, "test": None}, 0)
    larger = cap_samples_per_class(samples, {"train": 20, "test": None}, 0)
    assert Counter(sample.split for sample in smaller) == {"train": 10, "test": 20}
    assert set(smaller) < set(larger)


def make_multilabel_samples(rng, group_size=1):
    """Return 1,200 samples with 40 labels, whose frequencies range from 1% to 50%."""
    is_present = rng.random((1200, 40)) < np.geomspace(0.5, 0.01, 40)
    return [
        Sample(
            str(index),
            format_label_set(map(str, np.flatnonzero(row)), ["extra"]),
            sha256=str(index),
            group=str(index // group_size),
        )
        for index, row in enumerate(is_present)
    ]


def test_multilabel_split_and_folds_balance_every_label(rng):
    samples = make_multilabel_samples(rng)
    totals = count_strata(samples, MULTILABEL)
    drawn = draw_split(samples, 0.25, 0, task=MULTILABEL)
    test_counts = count_strata((s for s in drawn if s.split == "test"), MULTILABEL)
    folds = draw_folds(samples, set(), 0, task=MULTILABEL)
    fold_counts = [
        count_strata((s for s in samples if folds[s.path] == fold), MULTILABEL)
        for fold in range(FOLD_COUNT)
    ]
    # In standard deviations of an unstratified draw, whose mean absolute error is 0.8.
    split_errors = [abs(test_counts[k] - n / 4) / (n * 3 / 16) ** 0.5 for k, n in totals.items()]
    fold_errors = [
        abs(counts[k] - n / 5) / (n * 4 / 25) ** 0.5
        for counts in fold_counts
        for k, n in totals.items()
    ]
    assert np.mean(split_errors) < 0.3
    assert np.mean(fold_errors) < 0.3
    assert test_counts.keys() == totals.keys()
    assert 270 < sum(sample.split == "test" for sample in drawn) < 330


def test_multilabel_split_and_folds_keep_groups_undivided(rng):
    samples = make_multilabel_samples(rng, group_size=4)
    drawn = draw_split(samples, 0.25, 0, task=MULTILABEL)
    folds = draw_folds(samples, set(), 0, task=MULTILABEL)
    assert len({(s.group, s.split, folds[s.path]) for s in drawn}) == 300
    assert sorted(drawn) == sorted(draw_split(samples[::-1], 0.25, 0, task=MULTILABEL))
    assert 240 < sum(sample.split == "test" for sample in drawn) < 360


def test_multilabel_split_barely_moves_when_samples_are_added(rng):
    samples = make_multilabel_samples(rng)
    original = draw_split(samples[:-20], 0.25, 0, task=MULTILABEL)
    moved = set(original) - set(draw_split(samples, 0.25, 0, task=MULTILABEL))
    assert len(moved) < 0.05 * len(samples)


def test_multilabel_cap_keeps_enough_of_each_label(rng):
    samples = [sample._replace(split="train") for sample in make_multilabel_samples(rng)]
    smaller, larger = (cap_samples_per_class(samples, {"train": n}, 0, MULTILABEL) for n in (3, 6))
    assert set(smaller) < set(larger)
    assert len(smaller) <= 3 * 41
    totals, counts = count_strata(samples, MULTILABEL), count_strata(smaller, MULTILABEL)
    assert all(counts[name] >= min(3, total) for name, total in totals.items())
