"""Update a project's generated files to the installed scenelab."""

import os
import re
from collections.abc import Mapping
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import CommentedMap

from scenelab.datasets.corrections import CORRECTIONS_PATH, list_new_classes
from scenelab.datasets.listing import read_labelled_samples
from scenelab.errors import ScenelabError, format_list
from scenelab.files import write_file
from scenelab.params import read_params
from scenelab.project import templates
from scenelab.project.dvc_file import (
    Stage,
    build_upgraded_stages,
    get_stage_body,
    list_output_paths,
)
from scenelab.project.git import commit_files, has_remote, run_git
from scenelab.project.preflight import read_stages, read_task
from scenelab.project.requirement import (
    LOCAL_INSTALL_ADVICE,
    find_installed_requirement,
    replace_requirement,
)
from scenelab.project.yaml_editing import (
    dump_yaml,
    get_line_comment,
    insert_key,
    load_editable_yaml,
)

# Every release generated these stages. A stage with a newer name may be the user's own.
ORIGINAL_STAGE_NAMES = (
    "version",
    "prepare",
    "extract",
    "train_sek",
    "vocabulary",
    "encode",
    "train_bow",
    "evaluate",
    "report",
)
# Earlier workflows cached the whole cache directory, which holds thumbnails.
WHOLE_CACHE_PATTERN = re.compile(r"\.cache/scenelab/?\s*$", re.MULTILINE)
OLD_CI_DATA_ADVICE = (
    "The earlier workflow put thumbnails of your images in GitHub's caches and `report` artifacts, "
    "which others can download from a public repository. If it has run, delete both: run "
    "`gh cache delete --all`, and delete the old runs in the Actions tab."
)


@dataclass
class UpgradePlan:
    """The changes that an upgrade will make, collected before any file is written."""

    root: Path
    files: dict[str, str | None] = field(default_factory=dict)  # New text, or None to delete.
    messages: list[str] = field(default_factory=list)

    def read_text(self, name: str) -> str:
        """Return the current text of a project file, or "" if it doesn't exist."""
        path = self.root / name
        return path.read_text("utf-8") if path.exists() else ""

    def set_text(self, name: str, text: str) -> None:
        """Plan to write a project file, unless it already has this text."""
        if text != self.read_text(name):
            self.files[name] = text


def upgrade_project(root: Path) -> list[str]:
    """Rewrite the files that scenelab generated, and leave the changes uncommitted.

    Uncommitted edits to those files are committed first. A current project is left unchanged.

    Args:
        root: The project directory.

    Returns:
        Messages for the user.

    Raises:
        ScenelabError: If a new stage or output has the name of one of the user's, or an edit
            can't be committed. No file is changed then.
    """
    plan = UpgradePlan(root)
    new_stages = build_upgraded_stages(read_stages(root), read_task(root))
    if new_stages:
        _plan_stages(plan, new_stages)
        _plan_pattern_files(plan)
        _plan_workflow(plan)
    _plan_params(plan, add_new_parameters=bool(new_stages))
    _plan_python_version(plan)
    _plan_requirement(plan, is_pipeline_outdated=bool(new_stages))
    if not plan.files:
        return ["The project is up to date.", *plan.messages]
    return [
        *_commit_pending_edits(plan),
        *_apply_plan(plan),
        *plan.messages,
        "`git diff` shows each change. Next, run `dvc repro`, `git add .` and `git commit`.",
    ]


def _plan_stages(plan: UpgradePlan, new_stages: Mapping[str, Stage]) -> None:
    document = load_editable_yaml(plan.root / "dvc.yaml")
    stages = document["stages"]
    old_stages = {name: stage for name, stage in stages.items() if _is_generated(name, stage)}
    for name in old_stages:
        del stages[name]
    _check_names_are_free(plan.root, new_stages, old_stages, user_stages=stages)

    for script in _list_copied_scripts(plan.root, old_stages):
        plan.files[script] = None
    for name, stage in stages.items():
        if not _list_scripts_run_by(stage).isdisjoint(plan.files):
            plan.messages.append(
                f"Your stage {name} ran a removed script; call `scenelab stage NAME` instead."
            )

    if "train_bow" in old_stages and "train_bow" not in new_stages:
        plan.messages.append(
            "Removed the bag of words' stages, since it doesn't support task=multilabel."
        )

    for index, (name, stage) in enumerate(new_stages.items()):
        stages.insert(index, name, stage)
    plan.set_text("dvc.yaml", dump_yaml(document))


def _is_generated(name: str, stage: Stage) -> bool:
    command_words = str(get_stage_body(stage)["cmd"]).split()
    return name in ORIGINAL_STAGE_NAMES or command_words[:3] == ["scenelab", "stage", name]


def _check_names_are_free(
    root: Path,
    new_stages: Mapping[str, Stage],
    old_stages: Mapping[str, Stage],
    user_stages: Mapping[str, Stage],
) -> None:
    conflicts = [f"the stage {name}" for name in new_stages if name in user_stages]
    # DVC would delete a user's file at the path of a new output.
    new_outputs = set(list_output_paths(new_stages)) - set(list_output_paths(old_stages))
    conflicts += [path for path in sorted(new_outputs) if os.path.lexists(root / path)]
    if conflicts:
        raise ScenelabError(
            f"the new pipeline needs the name of {format_list(conflicts)}; rename yours"
        )


def _list_scripts_run_by(stage: Stage) -> set[str]:
    module_names = re.findall(r"-m stages\.(\w+)", str(get_stage_body(stage)["cmd"]))
    return {f"stages/{name}.py" for name in module_names}


def _list_copied_scripts(root: Path, old_stages: Mapping[str, Stage]) -> list[str]:
    """List the scripts that the first release copied into a project."""
    generated_scripts = set()
    for stage in old_stages.values():
        generated_scripts |= _list_scripts_run_by(stage)
    existing_scripts = {f"stages/{path.name}" for path in root.glob("stages/*.py")}
    if generated_scripts and existing_scripts - generated_scripts == {"stages/__init__.py"}:
        return sorted(existing_scripts)  # The user has no script that needs the package.
    return sorted(existing_scripts & generated_scripts)


def _plan_pattern_files(plan: UpgradePlan) -> None:
    for name in templates.PATTERN_FILES:
        lines = plan.read_text(name).splitlines()
        for line in templates.read_template(name).splitlines():
            if line and not line.startswith("#") and line not in lines:
                lines.append(line)
        plan.set_text(name, "".join(f"{line}\n" for line in lines))


def _plan_workflow(plan: UpgradePlan) -> None:
    if (plan.root / templates.WORKFLOW_FILE).exists():  # A deleted workflow stays deleted.
        plan.set_text(templates.WORKFLOW_FILE, templates.read_workflow())
    workflow_names = [
        path.relative_to(plan.root).as_posix()
        for path in sorted(plan.root.glob(".github/workflows/*.y*ml"))
    ]
    leaking_names = [
        name for name in workflow_names if WHOLE_CACHE_PATTERN.search(plan.read_text(name))
    ]
    if leaking_names:
        plan.messages.append(OLD_CI_DATA_ADVICE)
    for name in leaking_names:
        if name != templates.WORKFLOW_FILE:
            plan.messages.append(
                f"Your {name} still caches ~/.cache/scenelab, thumbnails included. Copy the cache "
                f"and artifact steps of the {templates.WORKFLOW_FILE} that `scenelab init` writes."
            )


def _plan_params(plan: UpgradePlan, *, add_new_parameters: bool) -> None:
    document = load_editable_yaml(plan.root / "params.yaml")
    if add_new_parameters:
        _insert_missing_params(document, templates.build_params_document({}))
    new_classes = _find_undeclared_classes(plan)
    if new_classes:
        if not document.get("classes"):
            document["classes"] = CommentedMap()
            document["classes"].fa.set_flow_style()
        for name in new_classes:
            insert_key(document["classes"], len(document["classes"]), name, "")
        plan.messages.append(
            f"Added to `classes` from {CORRECTIONS_PATH}: {format_list(new_classes, 20)}"
        )
    if add_new_parameters or new_classes:
        plan.set_text("params.yaml", dump_yaml(document))


def _insert_missing_params(values: Any, defaults: Any) -> None:
    """A new parameter gets its default, which describes the behaviour before it existed."""
    for index, (key, default) in enumerate(defaults.items()):
        if key not in values:
            insert_key(values, index, key, default, get_line_comment(defaults, key))
        elif isinstance(default, dict) and isinstance(values[key], dict):
            _insert_missing_params(values[key], default)


def _find_undeclared_classes(plan: UpgradePlan) -> list[str]:
    """Find the classes that only corrections.csv has, which earlier releases accepted.

    Those releases had no multi-label task.
    """
    corrections_path = plan.root / CORRECTIONS_PATH
    if not corrections_path.exists() or read_task(plan.root) == "multilabel":
        return []
    try:
        with chdir(plan.root):  # `dataset` may be relative to the project directory.
            params = read_params()
            listing = read_labelled_samples(params.root, params.split)
        samples = [*listing.samples, *listing.unlabelled]
        return list_new_classes(corrections_path, samples, params.classes)
    except (ScenelabError, OSError) as error:
        plan.messages.append(
            f"Can't check {CORRECTIONS_PATH} for classes that `classes` lacks: {error}\n"
            "Run `scenelab upgrade` again once that is resolved."
        )
        return []


def _plan_python_version(plan: UpgradePlan) -> None:
    if not templates.is_required_python_version(plan.read_text(templates.PYTHON_VERSION_FILE)):
        plan.set_text(templates.PYTHON_VERSION_FILE, f"{templates.read_python_version()}\n")


def _plan_requirement(plan: UpgradePlan, *, is_pipeline_outdated: bool) -> None:
    requirement = find_installed_requirement()
    text = plan.read_text("requirements.txt")
    if not requirement.is_local:  # A local path never replaces a line that may work in CI.
        plan.set_text("requirements.txt", replace_requirement(text, requirement))
    elif is_pipeline_outdated and text and has_remote(plan.root):
        plan.messages.append(LOCAL_INSTALL_ADVICE)


def _commit_pending_edits(plan: UpgradePlan) -> list[str]:
    """Commit each file that the plan changes and git has no copy of. Return messages."""
    existing_names = [name for name in plan.files if (plan.root / name).exists()]
    try:
        edited_names = [
            name
            for name in existing_names
            if run_git(plan.root, "status", "--short", "--ignored", name)
        ]
        if not edited_names:
            return []
        commit_files(plan.root, edited_names, "Keep edits from before `scenelab upgrade`")
    except ScenelabError as error:
        raise ScenelabError(
            f"commit the project first, so that no edit is lost ({error})"
        ) from None
    return [f"Committed your edits to {format_list(edited_names, 20)}"]


def _apply_plan(plan: UpgradePlan) -> list[str]:
    """Write and delete the planned files. Return a message for each."""
    messages = []
    # dvc.yaml is written last, so that an interrupted upgrade is still due.
    for name in sorted(plan.files, key=lambda name: name == "dvc.yaml"):
        text = plan.files[name]
        path = plan.root / name
        if text is None:
            message = f"Removed {name}"
            path.unlink()
        else:
            message = f"Updated {name}" if path.exists() else f"Created {name}"
            write_file(path, text)
        discards_edits = text is None or name in ("dvc.yaml", templates.WORKFLOW_FILE)
        if discards_edits and _count_commits(plan.root, name) > 1:
            message += ", which had changed since `init`; carry over any edit that you need"
        messages.append(message)
    return messages


def _count_commits(root: Path, name: str) -> int:
    return int(run_git(root, "rev-list", "--count", "HEAD", "--", name))
