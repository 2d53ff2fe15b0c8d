"""Typed, validated parameters. The defaults are the papers' recipes.

A stored model takes the default of any parameter that it lacks, so a new parameter's default must
describe the behaviour before it existed.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError

from scenelab.errors import ScenelabError, format_list
from scenelab.files import expand_user, resolve_project_path

MAX_FISHER_WORDS = 512
LABEL_TARGET_NAMES = ("min_recall", "min_precision")  # The `accept` parameters keyed by label.

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Count = Annotated[int, Field(ge=1)]
Levels = Annotated[int, Field(ge=1, le=4)]
Layout = Literal["auto", "classes", "splits", "table", "lists"]
TaskName = Literal["multiclass", "multilabel"]


class ParamGroup(BaseModel):
    """An immutable mapping in params.yaml, which rejects unknown keys and implicit conversions."""

    model_config = ConfigDict(frozen=True, strict=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for key in values:
            if key not in cls.model_fields:
                names = {name.lower(): name for name in cls.model_fields}
                matches = get_close_matches(str(key).lower(), names, n=1)
                hint = f"; did you mean {names[matches[0]]!r}?" if matches else ""
                raise ValueError(f"unknown parameter {key!r}{hint}")
        return values


class SplitParams(ParamGroup):
    layout: Annotated[Layout, AnyCase] = "auto"
    test_fraction: float = Field(default=0.25, gt=0, lt=1)
    train_per_class: Count | None = None
    test_per_class: Count | None = None
    partition: int = Field(default=1, ge=1, le=10)
    near_copies: bool = True
    path_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    encoding: str | None = None


class ExtractParams(ParamGroup):
    backbone: Annotated[str, AnyCase] = "vgg16.tv_in1k"
    levels: Levels = 3
    cells: Annotated[Literal["crop", "pool"], AnyCase] = "crop"
    size: int = Field(default=224, ge=32, le=1024)
    extra_block: Count | None = None
    precision: Annotated[Literal["exact", "fast"], AnyCase] = "exact"


class SekParams(ParamGroup):
    embedding: Annotated[Literal["learned", "random", "none"], AnyCase] = "learned"


def _validate_label_targets(targets: Any) -> float | dict[str, float]:
    """Accept one fraction for every label, or a mapping. YAML reads the label `7` as a number."""
    if targets is None:
        return {}
    is_mapping = isinstance(targets, dict)
    for value in targets.values() if is_mapping else [targets]:
        if not isinstance(value, float) or not 0 < value < 1:
            raise ValueError(
                "expected a fraction above 0 and below 1, such as 0.9, or one for each label, "
                f"such as {{bathtub: 0.9}}, not {value!r}"
            )
    return {str(label): value for label, value in targets.items()} if is_mapping else targets


LabelTargets = Annotated[float | dict[str, float], BeforeValidator(_validate_label_targets)]


class AcceptParams(ParamGroup):
    accuracy: float = Field(default=0.98, gt=0, lt=1)
    min_recall: LabelTargets = {}
    min_precision: LabelTargets = {}

    def resolve_targets(self, labels: Collection[str]) -> tuple[dict[str, float], dict[str, float]]:
        """Return `min_recall` and `min_precision` by label. A single value applies to all `labels`.

        Raises:
            ScenelabError: If either names a label that is not among `labels`.
        """
        resolved = []
        for name in LABEL_TARGET_NAMES:
            targets = getattr(self, name)
            if not isinstance(targets, dict):
                targets = dict.fromkeys(labels, targets)
            if unknown_labels := [label for label in targets if label not in labels]:
                raise ScenelabError(
                    f"accept.{name} names {format_list(map(repr, unknown_labels))}, which the "
                    f"dataset lacks; use its labels: {format_list(sorted(labels), 20)}"
                )
            resolved.append(targets)
        return resolved[0], resolved[1]


class BowParams(ParamGroup):
    sift: Annotated[Literal["dense", "keypoints"], AnyCase] = "dense"
    scales: int = Field(default=4, ge=1, le=8)
    max_side: int = Field(default=640, ge=32, le=4096)
    words: int = Field(default=200, ge=2, le=16384)
    sample_rate: float = Field(default=0.1, gt=0, le=1)
    sample_cap: int = Field(default=250_000, ge=1, le=5_000_000)
    levels: Levels = 1
    edges: Annotated[Literal["soft", "hard"], AnyCase] = "soft"
    encoding: Annotated[Literal["histogram", "fisher"], AnyCase] = "histogram"
    kernel: Annotated[Literal["linear", "hellinger", "chi2"], AnyCase] = "linear"

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.encoding == "fisher" and self.kernel == "chi2":
            raise ValueError(
                "kernel=chi2 needs non-negative features, and encoding=fisher gives negative ones; "
                "set bow.kernel=hellinger"
            )
        if self.encoding == "fisher" and self.words > MAX_FISHER_WORDS:
            raise ValueError(
                f"encoding=fisher takes at most {MAX_FISHER_WORDS} words, not {self.words}; "
                "lower bow.words"
            )
        if self.sample_cap < self.words:
            raise ValueError(
                f"sample_cap={self.sample_cap} is below words={self.words}; raise bow.sample_cap"
            )
        return self


def _convert_classes_to_strings(classes: Any) -> Any:
    """YAML reads the label `7` as a number, and a missing description or mapping as null."""
    if isinstance(classes, dict):
        return {str(label): "" if text is None else text for label, text in classes.items()}
    return {} if classes is None else classes


class Params(ParamGroup):
    """The contents of params.yaml, whose comments describe each parameter."""

    dataset: str = Field(default="data/demo", min_length=1)
    task: Annotated[TaskName, AnyCase] = "multiclass"
    seed: int = Field(default=0, ge=0, lt=2**32)
    M: int = Field(default=200, ge=1, le=8192)
    classes: Annotated[dict[str, str], BeforeValidator(_convert_classes_to_strings)] = {}
    split: SplitParams = SplitParams()
    extract: ExtractParams = ExtractParams()
    sek: SekParams = SekParams()
    bow: BowParams = BowParams()
    accept: AcceptParams = AcceptParams()

    @model_validator(mode="after")
    def _check_targets_suit_task(self) -> Self:
        for name in LABEL_TARGET_NAMES:
            targets = getattr(self.accept, name)
            if targets and self.task != "multilabel":
                raise ValueError(
                    f"accept.{name}={targets} has no effect with task={self.task}; "
                    "set task=multilabel, or use accept.accuracy"
                )
        return self

    @property
    def root(self) -> Path:
        """The dataset directory: `dataset`, or `SCENELAB_DATASET` if that path doesn't exist."""
        directory = resolve_project_path(expand_user(self.dataset))
        fallback = os.environ.get("SCENELAB_DATASET")
        return expand_user(fallback) if fallback and not directory.exists() else directory


def parse_yaml(text: bytes, name: str) -> dict[str, Any]:
    """Parse a mapping as DVC does, in YAML 1.2, where `1e-6` is a number.

    Args:
        text: The document.
        name: Its file name, for error messages.

    Raises:
        ScenelabError: If the document is invalid or is not a mapping.
    """
    try:
        values = YAML(typ="safe").load(text)
    except (YAMLError, ValueError) as error:
        raise ScenelabError(f"{name} is not valid YAML: {error}") from None
    if not isinstance(values, dict):
        raise ScenelabError(f"{name} must hold `name: value` lines")
    return values


def validate_params(values: dict[str, Any], source: str = "params.yaml") -> Params:
    """Validate nested parameter values. A missing parameter gets its default.

    Args:
        values: A mapping with the structure of params.yaml.
        source: The prefix of the error message.

    Raises:
        ScenelabError: Naming each invalid parameter and its value.
    """
    try:
        return Params.model_validate(values)
    except ValidationError as error:
        messages = []
        for detail in error.errors():
            validator_error = detail.get("ctx", {}).get("error")
            cause = str(validator_error or f"{detail['msg']}, not {detail['input']!r}")
            name = ".".join(map(str, detail["loc"]))
            messages.append(f"{name}: {cause}" if name else cause)
        raise ScenelabError(f"{source}: {'; '.join(messages)}") from None


def read_params(path: Path = Path("params.yaml")) -> Params:
    """Read and validate a parameter file. Raises ScenelabError if it is invalid."""
    return validate_params(parse_yaml(path.read_bytes(), path.name))


def flatten_params(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested `values` by dotted name, such as `bow.words`, each starting with `prefix`."""
    flat_values: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat_values |= flatten_params(value, f"{prefix}{key}.")
        else:
            flat_values[f"{prefix}{key}"] = value
    return flat_values


def set_params(values: dict[str, Any], values_by_name: Mapping[str, object]) -> None:
    """Set parameters by dotted name in the nested `values`, without validating them.

    Raises:
        ScenelabError: If a name continues below a parameter that is not a group, as `M.x` does.
    """
    for name, value in values_by_name.items():
        # The last part may be a label, which may contain dots.
        *group_names, key = name.split(".", 2 if name.startswith("accept.") else 1)
        group = values
        for group_name in group_names:
            group = group.setdefault(group_name, {})
            if not isinstance(group, dict):
                raise ScenelabError(f"unknown parameter {name!r}: {group_name} is not a group")
        group[key] = value


def parse_overrides(overrides: Iterable[str]) -> dict[str, object]:
    """Parse `-S` options into values by dotted name, for `set_params`.

    Args:
        overrides: `KEY=VALUE` strings. The key may start with `params.yaml:` or `+`, as in DVC. The
            value is YAML, except that free text such as a column's name needs no quotes.

    Raises:
        ScenelabError: If a string has no key, no `=` or an invalid value.
    """
    values: dict[str, object] = {}
    for override in overrides:
        key, separator, text = override.partition("=")
        name = key.strip().removeprefix("params.yaml:").lstrip("+")
        if not name or not separator:
            raise ScenelabError(f"-S takes KEY=VALUE, such as -S seed=1, not {override!r}")
        is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
        if _is_text_parameter(name) and text != "null":
            values[name] = text[1:-1] if is_quoted else text
            continue
        value = parse_yaml(f"value: {text}".encode(errors="replace"), f"-S {override}")["value"]
        if isinstance(value, dict) and value:  # `split={partition: 2}` sets only that key.
            values |= flatten_params(value, f"{name}.")
        else:
            values[name] = value
    return values


def _is_text_parameter(name: str) -> bool:
    group_name, _, key = name.partition(".")
    if group_name == "classes":
        return bool(key)
    field = Params.model_fields.get(group_name)
    if field and key:
        field = getattr(field.annotation, "model_fields", {}).get(key)
    return field is not None and field.annotation in (str, str | None)
