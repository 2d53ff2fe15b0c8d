"""Generate dvc.yaml from the stage specification.

`python -m scenelab.project.dvc_file` regenerates this repository's.
"""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from scenelab.files import write_file
from scenelab.methods.registry import METHODS
from scenelab.project.stage_specs import Plot, StageSpec, build_stage_specs, list_supported_methods
from scenelab.project.templates import read_python_version, read_workflow
from scenelab.project.yaml_editing import dump_yaml
from scenelab.version import PIPELINE_DIRECTORY, VERSION_FILE

type Stage = dict[str, Any]  # One entry of `stages` in dvc.yaml.

REPOSITORY_HEADER = (
    "# Generated from scenelab/project/stage_specs.py by `python -m scenelab.project.dvc_file`.\n"
)


def render_repository_dvc_file() -> str:
    """Return this repository's dvc.yaml, whose stages depend on their source files."""
    stages = {}
    for spec in build_stage_specs(METHODS):
        code_paths = [f"stages/{spec.name}.py", f"scenelab/pipeline/{spec.name}.py"]
        code_paths += [f"scenelab/{source}" for source in spec.sources]
        stages[spec.name] = _build_stage(spec, f"python -m stages.{spec.name}", code_paths)
    return REPOSITORY_HEADER + dump_yaml({"stages": stages})


def build_project_stages(methods: Collection[str]) -> dict[str, Stage]:
    """Return the `stages` of a user's dvc.yaml, which run the installed scenelab.

    Every stage depends on the output of an additional first stage, `version`. That stage's
    `meta.pipeline` is a digest of the generated files, which shows when an upgrade is due.

    Args:
        methods: One or more keys of `METHODS`.
    """
    stages = {
        spec.name: _build_stage(spec, f"scenelab stage {spec.name}", [VERSION_FILE])
        for spec in build_stage_specs(methods)
    }
    generated_text = json.dumps([stages, read_workflow(), read_python_version()])
    version_stage = {
        "desc": "Records the installed scenelab version, so that an upgrade reruns every stage",
        "meta": {"pipeline": hashlib.sha256(generated_text.encode()).hexdigest()[:12]},
        "cmd": f"scenelab --version > {VERSION_FILE}",
        "always_changed": True,
        "outs": [{VERSION_FILE: {"cache": False}}],
    }
    return {"version": version_stage, **stages}


def build_upgraded_stages(
    stages: Mapping[str, Stage], task: str = "multiclass"
) -> dict[str, Stage] | None:
    """Return the installed version's stages for the methods that a project's `stages` evaluate.

    Methods that don't support `task` are left out.

    Returns None if the project already has them, or if `scenelab init` did not create it.
    """
    if "version" not in stages:
        return None
    evaluated_methods = stages.get("evaluate", {}).get("foreach", ())
    supported_methods = list_supported_methods(task)
    methods = [method for method in supported_methods if method in evaluated_methods]
    installed_stages = build_project_stages(methods or supported_methods)
    if stages["version"].get("meta") == installed_stages["version"]["meta"]:
        return None
    return installed_stages


def get_stage_body(stage: Stage) -> Stage:
    """Return the mapping that holds `cmd`, which a `foreach` stage nests under `do`."""
    return stage.get("do", stage)


def list_output_paths(stages: Mapping[str, Stage]) -> list[str]:
    """List every output, metric and plot of `stages`. DVC deletes these before it runs a stage."""
    paths = []
    for stage in stages.values():
        body = get_stage_body(stage)
        for entry in (*body.get("outs", ()), *body.get("metrics", ()), *body.get("plots", ())):
            path = entry if isinstance(entry, str) else next(iter(entry))
            if "foreach" in stage:
                paths += [path.replace("${key}", key) for key in stage["foreach"]]
            else:
                paths.append(path)
    return paths


def _build_stage(spec: StageSpec, command: str, code_paths: Sequence[str]) -> Stage:
    fields = {
        "cmd": " ".join([command, *spec.arguments]),
        "always_changed": spec.always_changed,
        "deps": [*spec.inputs, *code_paths],
        "params": list(spec.params),
        "outs": list(spec.outputs),
        "metrics": [{path: {"cache": False}} for path in spec.metrics],
        "plots": [_build_plot_entry(plot) for plot in spec.plots],
    }
    body = {key: value for key, value in fields.items() if value}
    return {"foreach": spec.foreach, "do": body} if spec.foreach else body


def _build_plot_entry(plot: Plot) -> dict[str, Any]:
    options = {"cache": False, "x": plot.x, "y": plot.y}
    if plot.template:
        options["template"] = plot.template
    return {plot.path: options}


if __name__ == "__main__":
    write_file(PIPELINE_DIRECTORY / "dvc.yaml", render_repository_dvc_file())
