"""The labelling server's endpoints, on loopback with a stand-in backbone."""

import io
import shutil
import threading
import time

import pytest
import requests
from PIL import Image

from scenelab.datasets.manifest import read_manifest
from scenelab.errors import ScenelabError
from scenelab.params import read_params
from scenelab.pipeline.prepare import run_prepare
from tests.commands import invoke_command
from tests.embedding_index import ColourExtractor, draw_colour_images, install_colour_backbone
from tests.labelling import (
    create_audited_project,
    read_labels_by_path,
    read_rows,
    serve_directory,
)

CLASSES = ("red", "green", "blue")


@pytest.fixture
def directory(tmp_path, monkeypatch):
    install_colour_backbone(monkeypatch)
    draw_colour_images(tmp_path / "images", dict.fromkeys(CLASSES, 20))
    return tmp_path / "images"


@pytest.fixture
def client(directory):
    with serve_directory(directory, CLASSES) as client:
        yield client


def get_colour(card):
    return card["path"].partition("-")[0]


def list_paths(cards):
    return [card["path"] for card in cards]


def test_a_screen_groups_suggestions_and_hides_those_of_the_random_sample(client, directory):
    random_group, *groups = client.post_json("screen", view="next", count=12)["screen"]["groups"]
    assert random_group["kind"] == "random"
    for card in random_group["cards"]:
        assert (card["is_random"], card["suggestion"], card["confidence"]) == (True, "", None)
    assert [group["name"] for group in groups] == list(CLASSES)
    for group in groups:
        assert {card["suggestion"] for card in group["cards"]} == {group["name"]}
    assert not (directory / "labels.csv").exists()


def test_the_model_refits_after_each_screen_and_is_scored_on_the_random_sample(directory):
    names = {"red": "first", "green": "second", "blue": "third"}
    with serve_directory(directory, names.values()) as client:
        assert client.get_json("estimate") == {"score": None, "progress": None}
        random_paths = set()
        for _ in range(4):
            cards = client.get_cards(count=12)
            random_paths |= {card["path"] for card in cards if card["is_random"]}
            result = client.save_labels(cards, lambda card: names[get_colour(card)])
        assert all(card["suggestion"] in ("", names[get_colour(card)]) for card in cards)
        estimate = client.get_json("estimate")

    rows = read_rows(directory / "labels.csv")
    assert len(rows) == 48
    assert {path for path, row in rows.items() if row["split"] == "test"} == random_paths
    assert estimate["score"]["sample_count"] == len(random_paths) > 0
    assert estimate["score"]["interval"][0] < estimate["score"]["score"] == 1
    assert estimate["progress"]["has_plateaued"]
    assert result["workspace"]["next_command"].startswith("scenelab train ")


def test_tabs_get_different_images_and_a_reload_the_same(client):
    first = list_paths(client.get_cards(count=8, tab_id="first"))
    assert list_paths(client.get_cards(count=8, tab_id="first")) == first
    second = list_paths(client.get_cards(count=8, tab_id="second"))
    assert len(second) == 8
    assert set(first).isdisjoint(second)


def test_a_class_with_no_training_image_is_reported(client):
    client.save_labels(client.get_cards("search", text="red", count=1), get_colour)
    result = client.save_labels(client.get_cards("random", count=1), lambda card: "blue")
    assert "No training image has green, blue" in result["workspace"]["warnings"][0]
    assert result["workspace"]["next_command"] == ""


def test_a_skipped_test_image_is_reported_and_stays_a_test_image(client):
    skipped_card, *cards = client.get_cards("random", count=3)
    client.save_labels(cards, get_colour)
    after = {"split": "test", "is_skipped": True}
    client.post_json("edit", changes=[{"path": skipped_card["path"], "before": {}, "after": after}])
    score = client.get_json("estimate")["score"]
    assert (score["sample_count"], score["skipped_count"]) == (2, 1)
    assert [card["is_random"] for card in client.get_cards("skipped")] == [True]


def test_labels_that_an_outdated_spreadsheet_overwrote_are_reported(client, directory):
    first, second, third = client.get_cards("random", count=3)
    client.save_labels([first], get_colour)
    outdated_table = (directory / "labels.csv").read_bytes()
    client.save_labels([second, third], get_colour)
    client.save_labels(client.get_cards("labelled", count=1), lambda card: "")
    assert client.get_json("workspace")["warnings"] == []

    (directory / "labels.csv").write_bytes(outdated_table)
    (warning,) = client.get_json("workspace")["warnings"]
    assert f"removed this page's labels of {second['path']}." in warning
    assert client.save_labels([second], get_colour)["workspace"]["warnings"] == []


def test_search_takes_text_an_image_or_a_file(client, directory):
    assert set(map(get_colour, client.get_cards("search", text="blue", count=10))) == {"blue"}
    assert set(map(get_colour, client.get_cards("search", path="red-1.png", count=5))) == {"red"}
    url = f"{client.api_url}/search-by-file?view=search&count=5"
    (group,) = requests.post(url, (directory / "green-2.png").read_bytes()).json()["screen"][
        "groups"
    ]
    assert group["cards"][0]["path"] == "green-2.png"
    assert requests.post(url, b"not an image").status_code == 400


def test_labelling_starts_before_the_extraction_ends(directory, monkeypatch):
    may_continue, embedded_images = threading.Event(), []
    extract_features = ColourExtractor.extract_features

    def pause_after_half(self, images, **options):
        embedded_images.extend(images)
        if len(embedded_images) > 45:
            may_continue.wait(30)
        return extract_features(self, images, **options)

    with serve_directory(directory, CLASSES, is_extracted=False) as client:
        monkeypatch.setattr(ColourExtractor, "extract_features", pause_after_half)
        try:
            deadline = time.monotonic() + 20
            while not (cards := client.get_cards(count=8)) and time.monotonic() < deadline:
                time.sleep(0.02)
            extraction = client.save_labels(cards, get_colour)["workspace"]["extraction"]
        finally:
            may_continue.set()
    assert extraction["embedded_count"] < extraction["image_count"]
    assert len(read_rows(directory / "labels.csv")) == 8


def test_a_class_option_is_not_added_again_after_it_was_renamed(directory):
    with serve_directory(directory, CLASSES) as client:
        client.post_json("classes", action="rename", name="red", new_name="dark red")
    with serve_directory(directory, [*CLASSES, "yellow"]) as client:
        names = [item["name"] for item in client.get_json("workspace")["classes"]]
    assert names == ["dark red", "green", "blue", "yellow"]


def test_only_previews_of_the_directorys_images_are_served(directory, tmp_path, capsys):
    outside_path = shutil.copy(directory / "red-0.png", tmp_path / "outside.png")
    (directory / "link.png").symlink_to(outside_path)
    (directory / "notes.txt").write_text("private")
    with serve_directory(directory, CLASSES) as client:
        assert "link.png (a symlink leads outside" in capsys.readouterr().err

        def get_preview(path):
            return requests.get(f"{client.api_url}/image", {"path": path})

        response = get_preview("red-0.png")
        assert Image.open(io.BytesIO(response.content)).format == "JPEG"
        assert response.headers["Cross-Origin-Resource-Policy"] == "same-origin"
        (directory / "red-1.png").unlink()
        (directory / "red-1.png").symlink_to(outside_path)
        for path in ("../outside.png", outside_path, "link.png", "red-1.png", "notes.txt", "\0"):
            assert get_preview(str(path)).status_code == 404
        client.post_json("screen", 400, view="search", path=str(outside_path))
        client.save_labels([{**client.get_cards()[0], "path": "../outside.png"}], str, status=400)


def test_foreign_origins_and_hosts_are_refused(client, directory):
    change = {"path": "red-0.png", "before": {}, "after": {"label": "red"}}
    for headers in ({"Origin": "https://other.example"}, {"Host": "other.example"}):
        response = requests.post(
            f"{client.api_url}/edit", json={"changes": [change]}, headers=headers
        )
        assert response.status_code == 403
    assert not (directory / "labels.csv").exists()
    assert requests.get(client.url).headers["X-Frame-Options"] == "DENY"


def test_invalid_requests_and_directories_get_a_message(client, tmp_path):
    assert "count" in client.post_json("screen", 400, view="next", count=0)["error"]
    assert "view='other'" in client.post_json("screen", 400, view="other")["error"]
    assert "not a directory" in invoke_command("label", tmp_path / "absent", status=1).output


def test_a_review_writes_corrections_that_prepare_applies(tmp_path, monkeypatch):
    project = create_audited_project(tmp_path)
    (project / "corrections.csv").write_text("path,label,note\nred/red-3.png,,blurred\n")
    with serve_directory(project) as client:
        cards = {card["path"]: card for card in client.get_cards("suspects")}
        assert cards.keys() == {"red/blue-9.png", "red/red-0.png", "blue/blue-0.png"}
        assert cards["red/blue-9.png"]["alternative"] == "blue"
        client.save_labels([cards["red/blue-9.png"]], lambda card: card["alternative"])
        client.save_labels([cards["red/red-0.png"]], lambda card: card["suggestion"])
        assert client.save_labels([cards["red/red-0.png"]], lambda card: "blue")["conflicts"]
        assert list_paths(client.get_cards("suspects")) == ["blue/blue-0.png"]
        client.save_labels(client.get_cards("excluded"), lambda card: card["suggestion"])

    expected = {"red/blue-9.png": "blue", "red/red-0.png": "red", "red/red-3.png": "red"}
    assert read_labels_by_path(project / "corrections.csv") == expected
    assert read_rows(project / "corrections.csv")["red/red-3.png"]["note"] == "blurred"
    assert not (project / "images/labels.csv").exists()
    monkeypatch.chdir(project)
    run_prepare(read_params(), project)
    labels = {sample.path: sample.label for sample in read_manifest(project / "data/manifest.csv")}
    assert expected.items() <= labels.items()


def test_a_projects_dataset_opens_its_review_once_it_has_an_audit(tmp_path, monkeypatch):
    project = create_audited_project(tmp_path)
    monkeypatch.chdir(project)
    with serve_directory(project / "images") as client:
        assert len(client.get_cards("suspects")) == 3
    (project / "results/audit.csv").unlink()
    with pytest.raises(ScenelabError, match="run `dvc repro`"), serve_directory(project):
        pass
