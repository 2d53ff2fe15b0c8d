"""Every way of writing several labels for an image, read without opening one."""

import json

import pytest

from scenelab.datasets.label_sets import format_label_set, get_strata, parse_label_set
from scenelab.datasets.task_detection import detect_task
from scenelab.errors import ParameterRequiredError, ScenelabError
from scenelab.params import SplitParams
from tests.dataset_files import build_workbook, load_layout, write_files

IMAGES = "a.jpg b.jpg c.jpg d.jpg"
EXPECTED = {"a.jpg": "sea;sun", "b.jpg": "sea", "c.jpg": "hill;sun", "d.jpg": "none"}
LISTS = {"a.jpg": ["sun", "sea"], "b.jpg": ["sea"], "c.jpg": ["hill", "sun"], "d.jpg": []}


def read_label_sets(root, contents, images=IMAGES, **settings):
    samples = load_layout(root, images, contents, "multilabel", **settings).samples
    return {sample.path: sample.label for sample in samples if sample.label}


def format_table(header, *cells):
    return "\n".join([header, *map(",".join, zip(IMAGES.split(), cells, strict=False))])


def format_cvat_xml():
    images = []
    for path, names in LISTS.items():
        tags = "".join(f'<tag label="{name}"/>' for name in names or ["none"])
        images.append(f'<image name="{path}">{tags}</image>')
    return f"<annotations>{''.join(images)}</annotations>"


def format_json_lines(build_record):
    return "\n".join(json.dumps(build_record(path, names)) for path, names in LISTS.items())


def build_label_studio_task(path, names):
    result = [{"type": "choices", "value": {"choices": names}}]
    return {
        "id": 7,
        "data": {"image": f"/data/upload/1/{path}"},
        "annotations": [{"result": result}],
    }


def build_sagemaker_record(path, names):
    metadata = {"type": "groundtruth/image-classification-multilabel"}
    metadata["class-map"] = dict(enumerate(names))
    return {"source-ref": f"s3://bucket/{path}", "job-metadata": metadata}


TABLES = {
    "semicolons": format_table("path,labels", "sun;sea", "sea", "hill; sun;", "none"),
    "bars": format_table("file,class", "sun|sea", "sea", "hill|sun", "None"),
    "commas": format_table("file,tags", '"sun, sea"', "sea", '"hill,sun"', "none"),
    "plus signs": format_table("file,labels", "sun+sea", "sea", "hill+sun", "none"),
    "spellings": format_table("path,label", "sun;sea", "sea;Sea", "hill;Sun;sun", "NONE"),
    "any title": format_table("path,content", "sun;sea", "sea", "hill;sun", "none"),
    "Python": format_table("path,label", "\"['sun', 'sea']\"", "['sea']", "['hill' 'sun']", "[]"),
    "tuples": format_table("path,label", "\"('sun', 'sea')\"", "\"('sea',)\"", "hill;sun", "none"),
    "no quotes": format_table("path,labels", '"[sun, sea]"', "[sea]", "hill;sun", "[]"),
    "0/1 columns": format_table("path,hill,sea,sun", "0,1,1", "0,1,0", "1,0,1", "0,0,0"),
    "1/-1 columns": format_table("path,hill,sea,sun", "-1,1,1", "-1,1,-1", "1,-1,1", "-1,-1,-1"),
    "marks": format_table("path,hill,sea,sun,none", ",x,x,", ",x,,", "x,,X,", ",,,x"),
    "other columns": format_table(
        "path,hill,sea,sun,author", "0,1,1,Ann", "0,1,0,Ann", "1,0,1,Bo", "0,0,0,Bo"
    ),
    "numbered columns": format_table("path,tag1,tag2", "sun,sea", "sea,", "hill,sun", "none,"),
    "no header": format_table("", "sun,sea", "sea", "hill,sun", "none"),
    "rows": "path,label\na.jpg,sun\nb.jpg,sea\nc.jpg,hill\na.jpg,sea\nc.jpg,sun\nd.jpg,none",
    "Label Studio CSV": format_table(
        "image,choice",
        '"{""choices"": [""sun"", ""sea""]}"',
        "sea",
        '"{""choices"": [""hill"", ""sun""]}"',
        "none",
    ),
}
EXPORTS = {
    **{name: {"labels.csv": text} for name, text in TABLES.items()},
    "Roboflow": {
        "_classes.csv": format_table("filename, hill, sea, sun", " 0, 1, 1", " 0, 1, 0")
        + "\nc.jpg, 1, 0, 1\nd.jpg, 0, 0, 0"
    },
    "workbook": {
        "labels.xlsx": build_workbook(
            Sheet=[["path", "hill", "sea", "sun"]]
            + [[p, *(n in names for n in ("hill", "sea", "sun"))] for p, names in LISTS.items()]
        )
    },
    "indices": {
        "labels.csv": format_table("path,labels", "2 1", "1", "0 2", "none"),
        "classes.txt": "hill\nsea\nsun",
    },
    "vectors": {
        "labels.csv": format_table("path,labels", "[0 1 1]", "[0 1 0]", "[1 0 1]", "[0 0 0]"),
        "classes.txt": "hill\nsea\nsun",
    },
    "Hugging Face": {
        "metadata.jsonl": format_json_lines(lambda p, names: {"file_name": p, "labels": names})
    },
    "Label Studio JSON": {
        "project-1.json": json.dumps([build_label_studio_task(*item) for item in LISTS.items()])
    },
    "CVAT": {"annotations.xml": format_cvat_xml()},
    "FiftyOne": {"labels.json": json.dumps({"classes": None, "labels": LISTS})},
    "SageMaker": {"output.manifest": format_json_lines(build_sagemaker_record)},
    "Vertex AI": {
        "import.csv": "\n".join(
            f"TRAINING,gs://bucket/{p},{','.join(names or ['none'])}" for p, names in LISTS.items()
        )
    },
    "VOC": {
        f"ImageSets/Main/{name}_train.txt": "\n".join(
            f"{path[0]} {1 if name in names else -1}" for path, names in LISTS.items()
        )
        for name in ("hill", "sea", "sun")
    },
}


@pytest.mark.parametrize("contents", EXPORTS.values(), ids=EXPORTS)
def test_every_format_gives_the_same_label_sets_and_is_detected(tmp_path, contents):
    assert read_label_sets(tmp_path, contents) == EXPECTED
    assert detect_task(tmp_path, SplitParams()) == "multilabel"


@pytest.mark.parametrize("name", ["semicolons", "0/1 columns", "rows", "CVAT", "VOC", "vectors"])
def test_multiclass_task_refuses_several_labels_with_the_remedy(tmp_path, name):
    with pytest.raises(ParameterRequiredError, match="set `task: multilabel`") as error:
        load_layout(tmp_path, IMAGES, EXPORTS[name])
    assert error.value.settings == {"task": "multilabel"}


def test_label_set_text_round_trips():
    assert format_label_set(["sun", "sea"], ["sun", "hill"]) == "sea;sun;?hill"
    assert parse_label_set("sea;sun;?hill") == (("sea", "sun"), ("hill",))
    assert parse_label_set(format_label_set([], ["sea"])) == ((), ("sea",))
    assert get_strata("none;?sea", "multilabel") == ("none",)
    assert get_strata("a;b", "multiclass") == ("a;b",)


@pytest.mark.parametrize(
    "contents",
    [
        {"labels.csv": format_table("path,sea,sun", "1,", ",0", "0,1", ",")},
        {"labels.csv": format_table("path,sea,sun", "1.0,NaN", "NA,0.0", "0.0,1.0", "?,-1")},
        {"labels.csv": format_table("path,label", "sea;?sun", "none;?sea", "sun", "")},
        {"labels.csv": "path,label,present\na.jpg,sea,1\nb.jpg,sun,0\nc.jpg,sea,0\nc.jpg,sun,1"},
        {
            "ImageSets/Main/sea_train.txt": "a 1\nc -1\nd 0",
            "ImageSets/Main/sun_train.txt": "a 0\nb -1\nc 1",
        },
    ],
)
def test_blank_cell_means_not_labelled(tmp_path, contents):
    expected = {"a.jpg": "sea;?sun", "b.jpg": "none;?sea", "c.jpg": "sun"}
    assert read_label_sets(tmp_path, contents) == expected


@pytest.mark.parametrize("blank", ["", "NA"])
def test_column_that_one_table_leaves_blank_is_not_labelled(tmp_path, blank):
    contents = {
        "train.csv": "path,sea,sun,hill,notes\na.jpg,1,1,0,\nb.jpg,0,0,1,",
        "test.csv": f"path,sea,sun,hill,notes\nc.jpg,1,1,{blank},\nd.jpg,0,0,{blank},",
    }
    assert read_label_sets(tmp_path, contents) == {
        "a.jpg": "sea;sun",
        "b.jpg": "hill",
        "c.jpg": "sea;sun;?hill",
        "d.jpg": "none;?hill",
    }


@pytest.mark.parametrize(
    ("header", "cells"), [("path,bathtub", "10"), ("path,label", ["bathtub", "none"])]
)
def test_one_label_with_none_as_the_rest_is_a_binary_task(tmp_path, header, cells):
    contents = {"labels.csv": format_table(header, *cells)}
    assert read_label_sets(tmp_path, contents) == {"a.jpg": "bathtub", "b.jpg": "none"}


def test_columns_named_like_splits_are_labels_unless_they_mark_one(tmp_path):
    table = format_table("path,train,target,bus,is_valid", "1,1,0,0", "0,0,1,0", "0,1,1,1")
    samples = load_layout(tmp_path, IMAGES, {"labels.csv": table}, "multilabel").samples
    assert [sample[1:3] for sample in samples if sample.label] == [
        ("target;train", "train"),
        ("bus", "train"),
        ("bus;target", "val"),
    ]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["sea lion;sea", "lion", "sea"], "sea;sea lion"),
        (["living room", "dining room", "none"], "living room"),
        (["sun sea", "sea", "sun"], "sea;sun"),
        (["haze bare_ground", "clear water"], "bare_ground;haze"),
        (['"black, white;sea"', "sea"], "black, white;sea"),
        (["C++", "Rust"], "C++"),
    ],
)
def test_delimiter_inside_a_name_does_not_split_it(tmp_path, cells, expected):
    contents = {"labels.csv": format_table("path,tags", *cells)}
    assert read_label_sets(tmp_path, contents)["a.jpg"] == expected


def test_directory_may_name_several_labels(tmp_path):
    labels = read_label_sets(tmp_path, {}, ["sea/a.jpg", "sun+sea/b.jpg", "None/c.jpg"])
    assert sorted(labels.values()) == ["none", "sea", "sea;sun"]


def test_table_may_add_labels_to_class_directories(tmp_path):
    table = "path,labels\nsea/a.jpg,sea;sun\nsun/b.jpg,sun"
    labels = read_label_sets(tmp_path, {"labels.csv": table}, "sea/a.jpg sun/b.jpg")
    assert labels == {"sea/a.jpg": "sea;sun", "sun/b.jpg": "sun"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (format_table("path,label", "sea;none", "sun"), "line 2: a.jpg has sea and also `none`"),
        (format_table("path,label", "sea;sun", "sun;sea"), "every labelled image .* sea;sun"),
        (format_table("path,?sea,sun", "1,1", "0,1"), r"label '\?sea' .* reserved"),
        (
            format_table("path,sea,sun", "1,1", "0,1", "1,0", "0,0") + "\ne.jpg,l,1",
            "line 6: the column sea has 'l', not 0, 1",
        ),
        (
            format_table("path,label1,label2", "sea,sea", "sun,sun", "sea,sun"),
            "more than one column that may be the label",
        ),
    ],
)
def test_invalid_table_is_refused_with_its_cause(tmp_path, table, message):
    with pytest.raises(ScenelabError, match=message):
        read_label_sets(tmp_path, {"labels.csv": table}, f"{IMAGES} e.jpg")


def test_lists_are_recognised_even_if_no_label_occurs_alone(tmp_path):
    table = format_table("path,label", "a;b", "b;c", "a;c")
    write_files(tmp_path, IMAGES, {"labels.csv": table})
    assert detect_task(tmp_path, SplitParams()) == "multilabel"


@pytest.mark.parametrize(
    "classes",
    [
        ["pet|cat", "pet|dog"],
        ["animal|bird|crane", "machine|crane", "machine|truck"],
        ["aves;;corvidae;crow", "aves;passeriformes;corvidae;raven"],
        ["3+3", "3+4", "4+3", "4+4"],
        ["1,2", "2,1", "1,1", "2,2"],
        ["10 20", "20 30", "30 40"],
    ],
)
def test_class_names_with_delimiters_stay_multiclass(tmp_path, classes):
    table = format_table("path,label", *(f'"{name}"' for name in classes))
    samples = load_layout(tmp_path, IMAGES, {"labels.csv": table}).samples
    assert [sample.label for sample in samples if sample.label] == classes
    assert detect_task(tmp_path, SplitParams()) == "multiclass"


def test_class_column_beside_indicator_columns_stays_multiclass(tmp_path):
    rows = ["nevus,1,1,0", "nevus,0,1,1", "wart,0,0,0", "wart,1,0,0"]
    contents = {"labels.csv": format_table("path,diagnosis,smoker,male,diabetic", *rows)}
    layout = load_layout(tmp_path, IMAGES, contents)
    assert {sample.label for sample in layout.samples} == {"nevus", "wart"}
    assert "`task: multilabel`" in layout.notes[-1]
    assert read_label_sets(tmp_path, contents)["a.jpg"] == "male;smoker"


def test_decision_column_with_other_values_marks_no_row_as_predicted(tmp_path):
    table = format_table("path,label,decision", "intact,accept", "dent,reject")
    assert not load_layout(tmp_path, IMAGES, {"labels.csv": table}).predicted_paths


def test_one_contradictory_row_does_not_select_the_multilabel_task(tmp_path):
    paths = [f"{number}.jpg" for number in range(60)]
    rows = [f"{path},{'ab'[index % 2]}" for index, path in enumerate(paths)]
    write_files(tmp_path, paths, {"labels.csv": "\n".join(["path,label", *rows, "0.jpg,b"])})
    assert detect_task(tmp_path, SplitParams()) == "multiclass"
    assert detect_task(tmp_path / "missing", SplitParams()) == "multiclass"
