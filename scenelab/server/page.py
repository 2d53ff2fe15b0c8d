"""Render the prediction server's page, with everything that it needs to know about the model."""

from scenelab.datasets.walk import EVIDENCE_SUFFIX, HIDDEN_NAMES, HIDDEN_PREFIXES
from scenelab.export.table_row import list_columns
from scenelab.imaging.formats import SUPPORTED_SUFFIXES, UNSUPPORTED_FORMATS
from scenelab.model import Model
from scenelab.parallel import get_cpu_count
from scenelab.server.uploads import MAX_UPLOAD_BYTES
from scenelab.web.pages import encode_embedded_json, render_page

MAX_CONCURRENT_UPLOADS = 6  # Browsers open no more HTTP/1.1 connections to one host.
MAX_LISTED_CLASSES = 12


def render_prediction_page(model: Model, model_digest: str) -> str:
    """Return the page's HTML. It posts images to the relative URL `predict`.

    Args:
        model: The classifier.
        model_digest: Identifies the model in the page's stored results and in its requests.
    """
    # Like `predict`, the page reports a RAW file as unreadable instead of skipping it.
    unsupported_suffixes = " ".join(entry.suffixes for entry in UNSUPPORTED_FORMATS).split()
    settings = {
        "modelDigest": model_digest,
        "classes": model.classes,
        "columns": list_columns(model),
        "concurrency": min(get_cpu_count(), MAX_CONCURRENT_UPLOADS),
        "maxUploadBytes": MAX_UPLOAD_BYTES,
        "imageSuffixes": [*SUPPORTED_SUFFIXES, *unsupported_suffixes],
        "evidenceSuffix": EVIDENCE_SUFFIX,
        "hiddenPrefixes": HIDDEN_PREFIXES,
        "hiddenNames": HIDDEN_NAMES,
    }
    return render_page(
        "server",
        {"connect-src": "'self'", "img-src": "data:"},
        settings=encode_embedded_json(settings),
        listed_classes=model.classes[:MAX_LISTED_CLASSES],
        omitted_class_count=len(model.classes[MAX_LISTED_CLASSES:]),
        note=model.decision_policy.note,
    )
