"""Writing labels.csv: nothing is lost, and nothing that the page didn't write is changed."""

import os

import pytest

from scenelab.errors import ScenelabError
from scenelab.params import SplitParams
from scenelab.server.labelling import label_store
from scenelab.server.labelling.class_editing import plan_class_edit
from scenelab.server.labelling.image_access import find_unusable_images
from scenelab.server.labelling.label_store import STATE_NAME, LabelStore
from scenelab.server.labelling.messages import (
    Annotation,
    Change,
    ClassCommand,
    Edit,
    SetupChange,
)

SPECIAL_PATH = '=d, "é";.jpg'
PATHS = ["a.jpg", "b.jpg", "c.jpg", SPECIAL_PATH]


def open_store(directory, classes=("sea", "hill")):
    store = LabelStore(directory, PATHS, SplitParams())
    run_class_command(store, action="add", names=classes)
    return store


def run_class_command(store, **fields):
    with store.lock_files():
        return store.apply_edit(plan_class_edit(store, ClassCommand(**fields)))[0]


def set_label(store, path, label, split="train", before=None, is_skipped=False):
    """Return the applied edit and the conflicts."""
    with store.lock_files():
        before = store.get_annotation(path) if before is None else Annotation(label=before)
        after = Annotation(label=label, split=split, is_skipped=is_skipped)
        return store.apply_edit(Edit(changes=[Change(path=path, before=before, after=after)]))


def undo_edit(store, edit):
    changes = [Change(path=c.path, before=c.after, after=c.before) for c in edit.changes]
    setup = edit.setup_change
    setup_change = setup and SetupChange(before=setup.after, after=setup.before)
    with store.lock_files():
        store.apply_edit(Edit(changes=changes, setup_change=setup_change))


def read_table_text(directory):
    return (directory / "labels.csv").read_bytes().decode()


def test_each_decision_is_saved_at_once_and_can_be_undone(tmp_path):
    store = open_store(tmp_path)
    assert not (tmp_path / "labels.csv").exists()
    first, _ = set_label(store, "a.jpg", "sea", "test")
    second, _ = set_label(store, "b.jpg", "sea")
    third, _ = set_label(store, "a.jpg", "hill", "train")
    assert read_table_text(tmp_path) == "path,label,split\na.jpg,hill,test\nb.jpg,sea,train\n"

    store = open_store(tmp_path)
    undo_edit(store, third)
    undo_edit(store, second)
    assert read_table_text(tmp_path) == "path,label,split\na.jpg,sea,test\n"
    undo_edit(store, first)
    assert not (tmp_path / "labels.csv").exists()


def test_special_names_are_inert_in_spreadsheets_and_read_back(tmp_path):
    set_label(open_store(tmp_path, ["=1+1, é"]), SPECIAL_PATH, "=1+1, é")
    expected_row = '"\'=d, ""é"";.jpg","\'=1+1, é",train\n'
    assert read_table_text(tmp_path) == f"\ufeffpath,label,split\n{expected_row}"
    store = open_store(tmp_path)
    assert store.get_annotation(SPECIAL_PATH).label == "=1+1, é"
    assert not store.is_locked(SPECIAL_PATH)


def test_a_skipped_image_has_no_row_and_stays_skipped(tmp_path):
    store = open_store(tmp_path)
    set_label(store, "a.jpg", "sea")
    set_label(store, "b.jpg", "sea")
    set_label(store, "b.jpg", "", is_skipped=True)
    assert read_table_text(tmp_path) == "path,label,split\na.jpg,sea,train\n"
    assert open_store(tmp_path).skipped_paths == ["b.jpg"]


@pytest.mark.parametrize(
    ("encoding", "original", "expected"),
    [
        (
            "utf-8",
            'notes,path,label,split\n"=A1,\n two" ,a.jpg, sea ,val\n\nx,b.jpg,,\ny,gone.jpg,sea,',
            'notes,path,label,split\n"=A1,\n two" ,a.jpg, sea ,val\n\nx,b.jpg,hill,test\n'
            "y,gone.jpg,sea,\n,c.jpg,hill,train\n",
        ),
        (
            "cp1252",
            "File;Class;Note\r\na.jpg;sea;côte française, été\r\nb.jpg;;1,5\r\n",
            "File;Class;Note;split\r\na.jpg;sea;côte française, été;\r\nb.jpg;hill;1,5;test\r\n"
            "c.jpg;hill;;train\r\n",
        ),
        (
            "utf-16",
            "path\tlabel\tsplit\r\na.jpg\tsea\ttrain\r\nb.jpg\tNaN\ttrain\r\n",
            "path\tlabel\tsplit\r\na.jpg\tsea\ttrain\r\nb.jpg\thill\ttrain\r\nc.jpg\thill\ttrain\r\n",
        ),
        (
            "utf-8-sig",
            "path\na.jpg\nb.jpg\n",
            "path,label,split\na.jpg,,\nb.jpg,hill,test\nc.jpg,hill,train\n",
        ),
        (
            "utf-8",
            "path,label\n",
            "path,label,split\nb.jpg,hill,test\nc.jpg,hill,train\n",
        ),
    ],
    ids=["quotes", "excel", "unicode text", "no label column", "no rows"],
)
def test_only_blank_cells_of_a_users_table_are_filled(tmp_path, encoding, original, expected):
    (tmp_path / "labels.csv").write_bytes(original.encode(encoding))
    (tmp_path / "labels.csv").chmod(0o640)
    store = open_store(tmp_path)
    set_label(store, "b.jpg", "hill", "test")
    set_label(store, "c.jpg", "hill")
    assert (tmp_path / "labels.csv").read_bytes() == expected.encode(encoding)
    assert open_store(tmp_path).labels == store.labels
    assert os.name == "nt" or (tmp_path / "labels.csv").stat().st_mode & 0o777 == 0o640


def test_labels_that_the_page_did_not_write_are_read_only(tmp_path):
    original = "path,label,split,decision\na.jpg,sea,train,accept\nb.jpg,sea,train,unknown\n"
    (tmp_path / "labels.csv").write_text(original)
    store = open_store(tmp_path)
    assert set_label(store, "a.jpg", "hill")[1] == ["a.jpg"]
    assert set_label(store, "a.jpg", "", is_skipped=True)[1] == ["a.jpg"]
    assert set_label(store, "b.jpg", "hill")[1] == ["b.jpg"]
    with pytest.raises(ScenelabError, match=r"didn't write.*a\.jpg"):
        run_class_command(store, action="rename", name="sea", new_name="ocean")
    assert read_table_text(tmp_path) == original


def test_edits_in_a_spreadsheet_survive_later_decisions(tmp_path):
    store = open_store(tmp_path)
    set_label(store, "a.jpg", "sea")
    set_label(store, "a.jpg", "hill")
    edit, _ = set_label(store, "b.jpg", "sea")
    (tmp_path / "labels.csv").write_text(
        "path,label,split,note\na.jpg,sea,train,\nb.jpg,sea,train,mine\n"
    )
    assert set_label(store, "a.jpg", "hill")[1] == ["a.jpg"]
    undo_edit(store, edit)
    assert read_table_text(tmp_path) == "path,label,split,note\na.jpg,sea,train,\nb.jpg,,,mine\n"


def test_two_servers_merge_their_decisions_and_refuse_a_stale_one(tmp_path):
    first, second = open_store(tmp_path), open_store(tmp_path)
    set_label(first, "a.jpg", "sea")
    set_label(second, "b.jpg", "hill")
    assert set_label(second, "a.jpg", "sea", before="") == (Edit(changes=[]), [])
    assert set_label(second, "a.jpg", "hill", before="")[1] == ["a.jpg"]
    assert read_table_text(tmp_path) == "path,label,split\na.jpg,sea,train\nb.jpg,hill,train\n"


@pytest.mark.parametrize("write_count", [0, 1, 2])
def test_a_failure_between_writes_leaves_the_label_whole_and_editable(
    tmp_path, monkeypatch, write_count
):
    store = open_store(tmp_path)
    set_label(store, "a.jpg", "sea")
    replace_file, written_paths = label_store._replace_file, []

    def fail_after_writes(path, data):
        if len(written_paths) == write_count:
            raise ScenelabError("No space left on device")
        written_paths.append(path)
        replace_file(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(label_store, "_replace_file", fail_after_writes)
        with pytest.raises(ScenelabError, match="No space"):
            set_label(store, "a.jpg", "hill")
    for reader in (store, open_store(tmp_path)):
        reader.reload_if_changed()
        assert reader.get_annotation("a.jpg").label == ("hill" if write_count == 2 else "sea")
        assert not reader.is_locked("a.jpg")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg,sea\nb.jpg,hill\n", "give it a header"),
        ("path,sea,hill\na.jpg,1,0\nb.jpg,0,1\n", "no label column"),
        ("path,label,is_test\na.jpg,sea,true\nb.jpg,hill,false\n", "'is_test'"),
        ('path,label,note\na.jpg,sea,x\nb.jpg,hill,"open\n', "line 3.*quote"),
        ("path,tags\na.jpg,sea hill\nb.jpg,sea\nc.jpg,hill\n", "'sea hill'.*separate labels"),
        ('path,labels\na.jpg,"sea,hill"\nb.jpg,sea\n', "'sea,hill'.*separate labels"),
    ],
)
def test_a_table_that_cannot_be_extended_is_refused(tmp_path, text, message):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(ScenelabError, match=message):
        open_store(tmp_path)
    assert read_table_text(tmp_path) == text


@pytest.mark.parametrize(
    "rows",
    ["a.jpg,sea|hill", "a.jpg,\"['sea', 'hill']\"", "a.jpg,sea\na.jpg,hill", "a.jpg,sea+hill"],
)
def test_a_users_label_lists_keep_their_meaning(tmp_path, rows):
    (tmp_path / "labels.csv").write_text(f"path,label\n{rows}\nb.jpg,sea\nc.jpg,hill\n")
    set_label(open_store(tmp_path), SPECIAL_PATH, "hill;sea")
    assert open_store(tmp_path).get_annotation("a.jpg").label == "hill;sea"


def test_a_damaged_state_file_is_reported(tmp_path):
    (tmp_path / STATE_NAME).write_text("{")
    with pytest.raises(ScenelabError, match="is damaged; delete it"):
        open_store(tmp_path)


def test_classes_are_renamed_merged_and_removed_with_undo(tmp_path):
    store = open_store(tmp_path, ["sea", "hill", "Sea ", "lake"])
    set_label(store, "a.jpg", "sea")
    set_label(store, "b.jpg", "hill", "test")
    run_class_command(store, action="rename", name="sea", new_name="open water")
    merge = run_class_command(store, action="rename", name="hill", new_name="Open_Water")
    assert store.setup.classes == ("open water", "lake")
    assert store.count_labels() == {"open water": 2}
    undo_edit(store, merge)
    assert store.setup.classes == ("open water", "hill", "lake")
    assert read_table_text(tmp_path).endswith("a.jpg,open water,train\nb.jpg,hill,test\n")

    run_class_command(store, action="remove", name="lake")
    with pytest.raises(ScenelabError, match="relabel them, or merge"):
        run_class_command(store, action="remove", name="hill")
    with pytest.raises(ScenelabError, match="no class named sea"):
        set_label(store, "c.jpg", "sea")
    assert open_store(tmp_path, []).setup.classes == ("open water", "hill")


@pytest.mark.parametrize("name", [" ", "None", "N/A", "NA", "unlabelled", "a;b", "?a", "[1]", "\0"])
def test_a_name_that_would_not_be_read_back_is_refused(tmp_path, name):
    with pytest.raises(ScenelabError, match="name"):
        open_store(tmp_path, [name])


def test_a_new_label_is_unknown_for_earlier_images_not_absent(tmp_path):
    store = open_store(tmp_path)
    run_class_command(store, action="set_task", task="multilabel")
    set_label(store, "a.jpg", "hill;sea")
    set_label(store, "b.jpg", "none")
    run_class_command(store, action="add", names=["sun"])
    assert read_table_text(tmp_path).endswith('"hill;sea;?sun",train\nb.jpg,"none;?sun",train\n')
    assert open_store(tmp_path).labels == store.labels
    with pytest.raises(ScenelabError, match="exactly one label"):
        run_class_command(store, action="set_task", task="multiclass")

    run_class_command(store, action="rename", name="sun", new_name="sea")
    assert [store.get_annotation(path).label for path in PATHS[:2]] == ["hill;sea", "none;?sea"]


@pytest.mark.parametrize(
    ("task", "name"),
    [("multiclass", "sea + hill"), ("multilabel", "sea hill"), ("multilabel", "sea, calm")],
)
def test_a_name_that_would_be_read_as_several_labels_is_refused(tmp_path, task, name):
    store = open_store(tmp_path)
    run_class_command(store, action="set_task", task=task)
    with pytest.raises(ScenelabError, match=r"as the labels .*; name it 'sea_\w+' instead"):
        run_class_command(store, action="add", names=[name])
    run_class_command(store, action="add", names=["sea_hill"])
    for path, label in zip(PATHS, store.setup.classes, strict=False):
        set_label(store, path, label)
    assert open_store(tmp_path).labels == store.labels


def test_a_name_with_a_leading_space_is_read_back_as_the_same_image(tmp_path):
    paths = [" a.jpg", "a.jpg"]
    store = LabelStore(tmp_path, paths, SplitParams())
    run_class_command(store, action="add", names=["sea"])
    set_label(store, " a.jpg", "sea")
    assert list(LabelStore(tmp_path, paths, SplitParams()).labels) == [" a.jpg"]


def test_a_name_that_no_row_can_refer_to_is_omitted(tmp_path):
    paths = ["a\\b.jpg", "a\nb.jpg", "a\udcff.jpg"]
    assert list(find_unusable_images(tmp_path, [*PATHS, *paths])) == paths


def test_an_ascii_table_keeps_the_code_page_that_the_settings_name(tmp_path):
    (tmp_path / "labels.csv").write_text("path,label,split\n", newline="")
    store = LabelStore(tmp_path, PATHS, SplitParams(encoding="cp1252"))
    run_class_command(store, action="add", names=["côte"])
    set_label(store, "a.jpg", "côte")
    assert (tmp_path / "labels.csv").read_bytes() == b"path,label,split\na.jpg,c\xf4te,train\n"


def test_a_symlinked_table_is_written_at_its_target(tmp_path):
    (tmp_path / "shared.csv").write_text("path,label,split\na.jpg,sea,train\n")
    (tmp_path / "labels.csv").symlink_to("shared.csv")
    set_label(open_store(tmp_path), "b.jpg", "hill")
    assert (tmp_path / "labels.csv").is_symlink()
    assert "b.jpg,hill" in (tmp_path / "shared.csv").read_text()
