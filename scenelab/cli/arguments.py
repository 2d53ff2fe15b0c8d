"""Argument types that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

# Typer reads these annotations at run time, so they are plain assignments, not `type` statements.
RecipeName = Literal["accurate", "large", "paper"]
TextRecipeName = Literal["accurate", "large"]  # Those whose backbone has a text encoder.
MethodName = Literal["sek", "bow"]
ModelPath = Annotated[
    Path, Argument(metavar="MODEL", help="A trained model, such as models/sek.safetensors.")
]
DatasetPath = Annotated[Path, Argument(metavar="DATASET", help="A directory of labelled images.")]
RecipeOption = Annotated[
    RecipeName, Option("--recipe", case_sensitive=False, help="The parameters to start from.")
]
BackboneRecipeOption = Annotated[
    TextRecipeName,
    Option(
        "--recipe", case_sensitive=False, help="The recipe whose image and text encoders to use."
    ),
]
OverridesOption = Annotated[
    list[str] | None,
    Option("-S", "--set-param", metavar="KEY=VALUE", help="Set a parameter. Repeatable."),
]
CorrectionsOption = Annotated[
    Path | None,
    Option("--corrections", metavar="FILE", help="Apply the corrections.csv that a report saved."),
]
ReportOption = Annotated[
    Path | None, Option("--report", metavar="FILE", help="Write the HTML report.")
]
JsonOption = Annotated[
    bool, Option("--json", help="Print the metrics as JSON, and all other text on stderr.")
]
ToleranceOption = Annotated[
    float, Option("--tolerance", min=0, max=100, help="The allowed drop, in percentage points.")
]
