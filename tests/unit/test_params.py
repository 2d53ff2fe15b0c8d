import pytest

from scenelab.errors import ScenelabError
from scenelab.params import (
    Params,
    flatten_params,
    parse_overrides,
    parse_yaml,
    set_params,
    validate_params,
)
from scenelab.recipes import RECIPES, build_params
from tests.projects import REPOSITORY


def parse_params(text):
    return validate_params(parse_yaml(text.encode(), "params.yaml"))


def apply_overrides(*overrides):
    values = Params().model_dump()
    set_params(values, parse_overrides(overrides))
    return validate_params(values)


def test_params_yaml_lists_every_parameter_and_recipe_key():
    values = parse_yaml((REPOSITORY / "params.yaml").read_bytes(), "params.yaml")
    names = flatten_params(values | {"classes": {}}).keys()
    assert names == flatten_params(Params().model_dump()).keys()
    for recipe in RECIPES.values():
        assert recipe.keys() <= names


def test_parsing_accepts_byte_order_mark_exponents_and_any_letter_case():
    params = parse_params("\ufeffM: 37\r\nbow: {sample_rate: 1e-2, kernel: Hellinger}\r\n")
    assert (params.M, params.bow.sample_rate, params.bow.kernel) == (37, 0.01, "hellinger")


def test_missing_parameters_get_the_papers_values():
    params = parse_params("seed: 1")
    assert (params.M, params.sek.embedding, params.extract.levels) == (200, "learned", 3)
    assert (params.extract.backbone, params.bow.words) == ("vgg16.tv_in1k", 200)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("m: 100", "did you mean 'M'"),
        ("bow: {wrods: 100}", "did you mean 'words'"),
        ("M: 0", "M: .*greater than or equal to 1, not 0"),
        ("M: true", "M: .*integer"),
        ("split: {test_fraction: 25}", "split.test_fraction"),
        ("extract: {cells: crops}", "'crop' or 'pool'"),
        ("bow: {encoding: fisher, kernel: chi2}", "chi2 .*fisher"),
        ("bow: {encoding: fisher, words: 600}", "at most 512 words, not 600"),
        ("bow: {sample_cap: 5}", "sample_cap=5 is below words=200"),
        ("task: multi", "'multiclass' or 'multilabel'"),
        ("accept: {min_recall: 0.9}", "min_recall=0.9 has no effect with task=multiclass"),
        ("task: multilabel\naccept: {min_precision: {a: 90}}", "min_precision: .*not 90"),
        ("M: [", "not valid YAML"),
        ("", "name: value"),
    ],
)
def test_invalid_parameter_is_named(text, expected_message):
    with pytest.raises(ScenelabError, match=expected_message):
        parse_params(text)


@pytest.mark.parametrize(
    ("override", "name", "expected"),
    [
        ("M=100", "M", 100),
        ("params.yaml:accept.accuracy=0.9", "accept.accuracy", 0.9),
        ("split.near_copies=false", "split.near_copies", False),
        ("sek.embedding=none", "sek.embedding", "none"),
        ("split={partition: 2}", "split.partition", 2),
        ("split.label_column=2020", "split.label_column", "2020"),
        ("split.label_column=room: type #1=a", "split.label_column", "room: type #1=a"),
        ("split.label_column='null'", "split.label_column", "null"),
        ("split.label_column=null", "split.label_column", None),
        ("+classes.st. louis=a city, with an arch", "classes.st. louis", "a city, with an arch"),
    ],
)
def test_override_sets_a_value_of_the_parameters_type(override, name, expected):
    assert flatten_params(apply_overrides(override).model_dump())[name] == expected


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("seed", "KEY=VALUE"),
        ("=1", "KEY=VALUE"),
        ("M=[", "-S M=. is not valid YAML"),
        ("M.size=1", "M is not a group"),
        ("splt.layout=table", "did you mean 'split'"),
        ("split.label_colum=room", "did you mean 'label_column'"),
    ],
)
def test_invalid_override_is_named(override, expected_message):
    with pytest.raises(ScenelabError, match=expected_message):
        apply_overrides(override)


def test_label_targets_apply_to_one_label_or_to_all():
    overrides = ("task=multilabel", "accept.min_recall.st. ives=0.9", "accept.min_precision=0.8")
    accept = apply_overrides(*overrides).accept
    min_recall, min_precision = accept.resolve_targets(["sea", "st. ives"])
    assert (min_recall, min_precision) == ({"st. ives": 0.9}, {"sea": 0.8, "st. ives": 0.8})
    with pytest.raises(ScenelabError, match=r"min_recall names 'st\. ives'.*labels: sea"):
        accept.resolve_targets(["sea"])


def test_dotted_and_nested_values_replace_a_recipes():
    params = build_params("accurate", {"extract": {"levels": 2}, "classes": {7: "a"}, "seed": 1})
    assert (params.extract.levels, params.extract.cells, params.seed) == (2, "pool", 1)
    assert params.classes == {"7": "a"}
    with pytest.raises(ScenelabError, match="recipe='fast' is unknown"):
        build_params("fast")
