"""The `large` recipe, with a tiny SigLIP in place of its 3.5 GB of weights."""

import json
from typing import get_args

import pytest
import timm
import torch

import scenelab
from scenelab.backbones.registry import get_backbone_spec, list_text_backbones
from scenelab.backends import device
from scenelab.cli.arguments import RecipeName, TextRecipeName
from scenelab.errors import ScenelabError
from scenelab.params import read_params
from scenelab.project.init import init_project
from scenelab.recipes import RECIPES, build_params
from scenelab.server.labelling.service import open_workspaces
from scenelab.storage.models import read_model
from tests.commands import invoke_command, write_tagged_dataset
from tests.projects import draw_dataset
from tests.tiny_siglip import TINY_SIGLIP, WIDTH, install_tiny_siglip


@pytest.fixture
def dataset(tmp_path):
    return draw_dataset(tmp_path / "images", ("city", "forest"), range(4))


@pytest.fixture
def _tiny_weights(monkeypatch, cache):
    install_tiny_siglip(monkeypatch, cache, "large")
    monkeypatch.setitem(RECIPES["accurate"], "extract.backbone", "unavailable")


def test_commands_offer_every_recipe():
    assert set(get_args(RecipeName)) == set(RECIPES)
    text_recipes = {
        name for name in RECIPES if build_params(name).extract.backbone in list_text_backbones()
    }
    assert set(get_args(TextRecipeName)) == text_recipes


@pytest.mark.parametrize("recipe", ["accurate", "large"])
def test_recipe_and_specification_match_the_architecture(recipe):
    settings = build_params(recipe).extract
    spec = get_backbone_spec(settings.backbone)
    with torch.device("meta"):
        network = timm.create_model(spec.architecture, **spec.architecture_options)
    assert network.patch_embed.img_size == (settings.size, settings.size)
    assert network.num_features == spec.embedding_width
    # Both encoders of these SigLIP models have the same sizes.
    assert len(network.blocks) == spec.text_encoder.layer_count
    assert network.blocks[0].attn.num_heads == spec.text_encoder.head_count
    assert settings.extra_block == 0.75 * len(network.blocks)


@pytest.mark.usefixtures("_tiny_weights")
@pytest.mark.parametrize("options", [[], ["--multi-label"]])
def test_zero_shot_uses_the_recipes_backbone(tmp_path, dataset, options):
    path = tmp_path / "model.safetensors"
    invoke_command("zero-shot", path, "city", "forest", "--recipe", "large", *options)
    assert read_model(path).info["extractor"]["settings"]["backbone"] == TINY_SIGLIP.name
    model = scenelab.load(path)
    assert model.embed([dataset / "city/0.jpg"], pooled=True).shape == (1, WIDTH)
    assert model.embed_text(["city"]).shape == (1, WIDTH)


@pytest.mark.usefixtures("_tiny_weights")
def test_multilabel_training_uses_the_recipes_backbone(tmp_path):
    write_tagged_dataset(tmp_path / "tagged")
    path = tmp_path / "model.safetensors"
    invoke_command("train", tmp_path / "tagged", "-o", path, "--recipe", "large")
    info = read_model(path).info
    assert info["task"] == "multilabel"
    assert info["extractor"]["settings"]["backbone"] == TINY_SIGLIP.name


@pytest.mark.usefixtures("_tiny_weights")
def test_search_select_and_label_use_the_recipes_backbone(dataset):
    example = dataset / "forest/2.jpg"
    result = invoke_command("search", dataset, "--image", example, "--recipe", "large", "--json")
    assert json.loads(result.stdout.splitlines()[0])["path"] == str(example)
    result = invoke_command("select", dataset, "--count", 2, "--recipe", "large")
    assert len(result.stdout.splitlines()) == 2
    (dataset / "labels.csv").write_text("path,label\ncity/0.jpg,city\nforest/0.jpg,forest\n")
    with open_workspaces(dataset, recipe="large") as (workspace,):
        assert workspace.build_summary().next_command.endswith(" --recipe large")
        assert workspace.index.identity["settings"]["backbone"] == TINY_SIGLIP.name


@pytest.mark.usefixtures("_tiny_weights")
def test_labelling_in_a_project_suggests_its_recipe(tmp_path, dataset):
    init_project(tmp_path / "project", dataset, "large", "auto")
    (dataset / "labels.csv").write_text("path,label\ncity/0.jpg,city\nforest/0.jpg,forest\n")
    with open_workspaces(tmp_path / "project") as (workspace,):
        assert workspace.build_summary().next_command.endswith(" --recipe large")


def test_project_keeps_its_recipe_for_labelling(tmp_path, dataset):
    init_project(tmp_path / "project", dataset, "large", "auto")
    assert read_params(tmp_path / "project/params.yaml").extract == build_params("large").extract
    with (
        pytest.raises(ScenelabError, match="--recipe accurate doesn't apply to a project"),
        open_workspaces(tmp_path / "project", recipe="accurate"),
    ):
        pass


@pytest.mark.parametrize(
    ("requested_device", "has_nvidia_gpu", "recipe", "methods", "is_expected"),
    [
        ("", True, "accurate", [], True),
        ("cuda:1", False, "accurate", [], True),
        ("", False, "accurate", [], False),
        ("cpu", True, "accurate", [], False),
        ("", True, "large", [], False),
        ("", True, "paper", [], False),
        ("", True, "accurate", ["bow"], False),
    ],
)
def test_init_mentions_large_only_where_it_helps(
    tmp_path, dataset, monkeypatch, requested_device, has_nvidia_gpu, recipe, methods, is_expected
):
    monkeypatch.setenv("SCENELAB_DEVICE", requested_device)
    monkeypatch.setattr(device.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(device, "_has_nvidia_gpu", lambda: has_nvidia_gpu)
    messages = init_project(tmp_path / "project", dataset, recipe, "auto", methods)
    assert any("-S extract.extra_block=18" in message for message in messages) == is_expected
