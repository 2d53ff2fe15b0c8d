"""Start-up, argument checks and the small commands."""

import io
import subprocess
import sys

import pytest
import typer

from scenelab.cli.version import print_version
from scenelab.version import get_full_version
from tests.commands import BOW_MODEL_PATH, invoke_command


def test_start_up_imports_no_heavy_library():
    code = "import sys, scenelab.cli.app; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"numpy", "PIL", "pydantic", "torch", "aiohttp", "requests", "dvc"}.isdisjoint(modules)


def test_version_ends_in_lf_where_stdout_translates_to_crlf(monkeypatch):
    windows_stdout = io.TextIOWrapper(io.BytesIO(), newline="\r\n", write_through=True)
    monkeypatch.setattr(sys, "stdout", windows_stdout)
    with pytest.raises(typer.Exit):
        print_version(True)
    assert windows_stdout.buffer.getvalue() == f"{get_full_version()}\n".encode()


def test_recipe_resets_the_keys_that_another_recipe_sets():
    accurate, paper = (invoke_command("recipe", name).stdout for name in ("accurate", "paper"))
    assert "-S extract.extra_block=9" in accurate
    assert "-S extract.size=224" in accurate
    assert "-S extract.extra_block=null" in paper


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["predict", BOW_MODEL_PATH, ".", "--json", "--csv"], 1, "--json and --csv"),
        (["predict", BOW_MODEL_PATH, "."], 1, "nothing to classify"),
        (["predict", BOW_MODEL_PATH, "a.jpg", "--sort", "own.safetensors"], 1, "is a file"),
        (["serve", BOW_MODEL_PATH, "--port", "0", "--allow-host", "*"], 1, "--allow-host '*'"),
        (["export", BOW_MODEL_PATH, "model.pb"], 1, "must end in .onnx"),
        (["zero-shot", "kitchen", "bedroom", "garden"], 1, "doesn't end in .safetensors"),
        (["zero-shot", "own.safetensors", "a", "b"], 1, "choose another name"),
        (["compare", "HEAD", "--tolerance", "nan"], 2, "Invalid value for '--tolerance'"),
        (["compare", "HEAD", "--min-accuracy", "nan"], 2, "Invalid value for '--min-accuracy'"),
        (["stage", "missing"], 1, "run `scenelab upgrade`"),
    ],
)
def test_invalid_arguments_give_an_error_and_change_no_file(
    tmp_path, monkeypatch, arguments, status, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.safetensors").write_text("user data")
    assert message in invoke_command(*arguments, status=status).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]
