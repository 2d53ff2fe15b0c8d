"""A project's feature file shares its storage with DVC's cache, and no other file does."""

import hashlib
import stat

from scenelab.project.init import init_project
from tests.projects import commit_all, draw_dataset, parse_executed_stages, run_command


def list_linked_files(project):
    """Return the workspace files that are hard links or read-only."""
    linked_names = set()
    for path in project.glob("[!.]*/**/*"):
        status = path.stat()
        if path.is_file() and (status.st_nlink > 1 or not status.st_mode & stat.S_IWUSR):
            linked_names.add(path.relative_to(project).as_posix())
    return linked_names


def assert_cache_is_intact(project):
    for path in project.glob(".dvc/cache/files/md5/*/*"):
        assert hashlib.md5(path.read_bytes()).hexdigest() == path.parent.name + path.stem


def test_links_survive_experiments_checkouts_and_edits(tmp_path):
    dataset = draw_dataset(tmp_path / "images")
    init_project(tmp_path, dataset, "paper", "auto", ["bow"], ["bow.words=4", "bow.scales=1"])
    features_path = tmp_path / "features/bow.h5"
    run_command(tmp_path, "dvc", "add", "images")
    run_command(tmp_path, "dvc", "repro", "train_bow")
    commit_all(tmp_path)
    expected_content = features_path.read_bytes()
    assert list_linked_files(tmp_path) == {"features/bow.h5"}

    run_command(tmp_path, "dvc", "exp", "run", "-S", "bow.levels=2", "train_bow")
    assert features_path.read_bytes() != expected_content
    assert list_linked_files(tmp_path) == {"features/bow.h5"}

    run_command(tmp_path, "git", "checkout", "HEAD", "--", ".")
    run_command(tmp_path, "dvc", "checkout", "encode", "train_bow")
    output = run_command(tmp_path, "dvc", "repro", "train_bow")
    assert "encode" not in parse_executed_stages(output)
    assert list_linked_files(tmp_path) == {"features/bow.h5"}
    assert features_path.read_bytes() == expected_content

    features_path.chmod(0o644)  # Root needs neither change of mode.
    features_path.write_bytes(b"damaged")
    features_path.chmod(0o444)
    run_command(tmp_path, "dvc", "repro", "train_bow")
    assert features_path.read_bytes() == expected_content
    assert_cache_is_intact(tmp_path)
