"""Hard links between feature files and DVC's cache. tests/integration has them with real DVC."""

import errno
import hashlib
import os
import stat

import pytest

from scenelab.project import cache_links
from scenelab.project.cache_links import link_feature_files
from scenelab.project.templates import DVC_CONFIG

CONTENT = b"features"
MD5 = hashlib.md5(CONTENT).hexdigest()
OBJECT_NAME = f"files/md5/{MD5[:2]}/{MD5[2:]}"


def write_object(cache_directory):
    path = cache_directory / OBJECT_NAME
    path.parent.mkdir(parents=True)
    path.write_bytes(CONTENT)
    return path


@pytest.fixture
def object_path(tmp_path):
    return write_object(tmp_path / ".dvc/cache")


@pytest.fixture
def features_path(tmp_path, object_path):
    """A feature file, as DVC leaves it at the end of its stage."""
    (tmp_path / ".dvc/config").write_text(DVC_CONFIG)
    (tmp_path / "features").mkdir()
    (tmp_path / "features/cnn.h5").write_bytes(CONTENT)
    return tmp_path / "features/cnn.h5"


@pytest.mark.parametrize("object_content", [CONTENT, b"damaged!"])
def test_file_becomes_a_read_only_link(tmp_path, features_path, object_path, object_content):
    object_path.write_bytes(object_content)
    before = features_path.stat()
    link_feature_files(tmp_path)
    after = features_path.stat()
    assert features_path.samefile(object_path)
    assert features_path.read_bytes() == CONTENT
    assert (stat.S_IMODE(after.st_mode), after.st_nlink) == (0o444, 2)
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_another_workspaces_link_is_kept(tmp_path, features_path, object_path):
    os.link(object_path, tmp_path / "other.h5")
    link_feature_files(tmp_path)
    assert object_path.samefile(tmp_path / "other.h5")


def test_configured_cache_directory_is_used(tmp_path, features_path):
    (tmp_path / ".dvc/config.local").write_text("[cache]\n    dir = ../elsewhere\n")
    object_path = write_object(tmp_path / "elsewhere")
    link_feature_files(tmp_path)
    assert features_path.samefile(object_path)


@pytest.mark.parametrize("setting", ["type = copy", "shared = group", "invalid = 1"])
def test_other_cache_settings_keep_a_copy(tmp_path, features_path, setting):
    (tmp_path / ".dvc/config.local").write_text(f"[cache]\n    {setting}\n")
    link_feature_files(tmp_path)
    assert features_path.stat().st_nlink == 1


def test_other_file_system_keeps_a_copy_and_is_hashed_once(tmp_path, features_path, monkeypatch):
    def refuse_link(*_):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    monkeypatch.setattr(os, "link", refuse_link)
    link_feature_files(tmp_path)
    monkeypatch.delattr(cache_links, "_compute_md5")
    link_feature_files(tmp_path)
    assert features_path.read_bytes() == CONTENT
    assert features_path.stat().st_mode & stat.S_IWUSR


@pytest.mark.parametrize("is_deleted", [False, True])
def test_object_that_was_edited_through_the_link_is_deleted(
    tmp_path, features_path, object_path, is_deleted
):
    link_feature_files(tmp_path)
    features_path.chmod(0o644)
    features_path.write_bytes(b"edited")
    if is_deleted:
        features_path.unlink()
    link_feature_files(tmp_path)
    assert not object_path.exists()


def test_object_of_a_replaced_file_is_kept(tmp_path, features_path, object_path):
    link_feature_files(tmp_path)
    features_path.unlink()
    features_path.write_bytes(b"other features")
    link_feature_files(tmp_path)
    assert object_path.read_bytes() == CONTENT
