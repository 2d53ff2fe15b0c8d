"""Serve the labelling page in the test process, and call its endpoints."""

import csv
from contextlib import chdir, contextmanager

import requests

from scenelab.evaluation.audit import Finding
from scenelab.files import write_csv
from scenelab.params import read_params
from scenelab.pipeline.prepare import run_prepare
from scenelab.server.labelling.routes import add_workspace_routes, get_api_prefix
from scenelab.server.labelling.service import open_workspaces
from tests.embedding_index import draw_colour_images
from tests.servers import serve_in_thread

TIMEOUT_SECONDS = 30


class LabellingClient:
    """Calls the endpoints of one workspace, as its page does."""

    def __init__(self, url, workspace):
        self.url = url
        self.api_url = url + get_api_prefix(workspace)

    def get_json(self, endpoint):
        response = requests.get(f"{self.api_url}/{endpoint}", timeout=TIMEOUT_SECONDS)
        assert response.ok, response.text
        return response.json()

    def post_json(self, endpoint, status=200, **body):
        response = requests.post(f"{self.api_url}/{endpoint}", json=body, timeout=TIMEOUT_SECONDS)
        assert response.status_code == status, response.text
        return response.json()

    def get_cards(self, view="next", **parameters):
        screen = self.post_json("screen", view=view, **parameters)["screen"]
        return [card for group in screen["groups"] for card in group["cards"]]

    def save_labels(self, cards, get_label, status=200):
        changes = [
            {
                "path": card["path"],
                "before": card["annotation"],
                "after": {
                    "label": get_label(card),
                    "split": "test" if card["is_random"] else "train",
                },
            }
            for card in cards
        ]
        return self.post_json("edit", status, changes=changes)


@contextmanager
def serve_directory(directory, class_names=(), *, is_multilabel=False, is_extracted=True):
    """Yield a client of the first workspace, by default after the extraction has ended."""
    with open_workspaces(directory, class_names, is_multilabel=is_multilabel) as workspaces:
        if is_extracted and workspaces[0].mode == "label":
            workspaces[0].index.index_images()
        with serve_in_thread(lambda app: add_workspace_routes(app, workspaces)) as url:
            yield LabellingClient(url, workspaces[0])


def read_rows(path):
    """Return a CSV file's rows by their `path`, which is an empty mapping for a missing file."""
    if not path.exists():
        return {}
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["path"]: row for row in csv.DictReader(file)}


def read_labels_by_path(path):
    return {name: row["label"] for name, row in read_rows(path).items()}


def create_audited_project(directory):
    """Prepare a project of red and blue images, with an audit that names three suspects.

    Only `red/blue-9.png` is mislabelled.
    """
    project = directory / "project"
    for colour in ("red", "blue"):
        draw_colour_images(project / "images" / colour, {colour: 10})
    (project / "images/blue/blue-9.png").rename(project / "images/red/blue-9.png")
    (project / "params.yaml").write_text("dataset: images\nsplit: {near_copies: false}\n")
    (project / "dvc.yaml").write_text("stages: {}\n")
    with chdir(project):
        run_prepare(read_params(), project)
    findings = [
        Finding("red/blue-9.png", "label", 0.9, "blue"),
        Finding("red/red-0.png", "label", 0.6, "blue"),
        Finding("blue/blue-0.png", "odd", 0.5),
        Finding("blue/blue-1.png", "copy", 0.01, other="blue/blue-2.png"),
    ]
    write_csv(project / "results/audit.csv", Finding._fields, findings)
    return project
