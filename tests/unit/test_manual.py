"""The Python examples of the README and docs/, with a tiny SigLIP as the default backbone."""

import pytest

from tests.commands import list_python_examples
from tests.projects import REPOSITORY, draw_dataset
from tests.tiny_siglip import install_tiny_siglip

# An example with one of these words needs more than scenelab, and is only compiled here.
EXCLUDED_KEYWORDS = (
    "onnxruntime",  # tests/integration/test_export.py runs it.
    "readNetFromONNX",  # The same.
    "SLURMCluster",
)
PAGES = [
    path.relative_to(REPOSITORY).as_posix()
    for path in (REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md")))
    if list_python_examples(path)
]


@pytest.fixture
def demo_directory(cache, tmp_path, monkeypatch):
    """The working directory, with a small data/demo."""
    install_tiny_siglip(monkeypatch, cache, "accurate")
    monkeypatch.chdir(tmp_path)
    draw_dataset(tmp_path / "data/demo", ("campsite", "city", "forest"), range(6))
    return tmp_path


@pytest.mark.parametrize("page", PAGES)
@pytest.mark.filterwarnings("error::sklearn.exceptions.FitFailedWarning")
def test_examples_of_a_page_run_in_order(page, demo_directory):
    variables = {}
    for example in list_python_examples(REPOSITORY / page):
        code = compile(example, page, "exec")
        if not any(keyword in example for keyword in EXCLUDED_KEYWORDS):
            exec(code, variables)


def test_python_page_is_among_the_tested_pages():
    assert "docs/python.md" in PAGES
