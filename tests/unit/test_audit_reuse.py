"""The audit reuses the out-of-fold scores of `train_sek`, if they are the ones it would fit."""

import shutil
from unittest.mock import Mock

import pytest

from scenelab.params import validate_params
from scenelab.pipeline import audit
from scenelab.pipeline.train_sek import run_train_sek
from tests.tiny_pipeline import TINY_PARAMS

OUTPUTS = ("results/audit.csv", "results/out_of_fold.csv")


@pytest.mark.parametrize(("embedding", "expected_fit_count"), [("none", 0), ("random", 1)])
def test_audit_fits_only_if_training_differs_and_gives_the_same_findings(
    tiny_project, tmp_path, monkeypatch, embedding, expected_fit_count
):
    project = shutil.copytree(tiny_project, tmp_path / "project")
    params = validate_params(TINY_PARAMS | {"sek": {"embedding": embedding}})
    run_train_sek(params, project)
    train_for_audit = Mock(wraps=audit.train_for_audit)
    monkeypatch.setattr(audit, "train_for_audit", train_for_audit)
    audit.run_audit(params, project, "sek")

    assert train_for_audit.call_count == expected_fit_count
    for name in OUTPUTS:
        assert (project / name).read_text() == (tiny_project / name).read_text()
    if expected_fit_count:  # The file is then constant, so DVC needn't rerun the audit.
        assert len((project / "models/sek_held_out.csv").read_text().splitlines()) == 1
