"""Render self-contained HTML pages from the templates, styles and ES modules in this package.

A page embeds its modules as data URLs in an import map, so it needs no bundler and no other file.
Modules import each other by bare specifiers, such as `scenelab/components/dom.js`, because a data
URL can't resolve a relative one.
"""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from jinja2.utils import htmlsafe_json_dumps

WEB_DIRECTORY = Path(__file__).parent
IMPORT_PATTERN = re.compile(r'^(?:import .*|\}) from "(scenelab/[^"]+)";$', re.MULTILINE)
# The CSP admits this script by its hash, and 'strict-dynamic' extends that to the script element
# that it inserts. Any other data URL stays blocked.
LOADER_SCRIPT = """
const script = document.createElement("script");
script.type = "module";
script.src = import.meta.resolve("{specifier}");
document.head.append(script);
"""


def render_page(name: str, allowed_sources: Mapping[str, str] | None = None, **context: Any) -> str:
    """Render `templates/<name>.html` with `styles/<name>.css` and `modules/<name>/main.js`.

    Every page also has `styles/base.css` and `styles/components.css`.

    Args:
        name: The page's name.
        allowed_sources: Content Security Policy sources by directive, beyond the page's own
            scripts and styles. Everything else is blocked.
        **context: The template's variables. Their text is HTML-escaped.
    """
    entry_specifier = f"scenelab/{name}/main.js"
    import_map = json.dumps({"imports": _collect_modules(entry_specifier)}, indent=0)
    loader_script = LOADER_SCRIPT.format(specifier=entry_specifier)
    style = "".join(_read_asset(f"styles/{sheet}.css") for sheet in ("base", "components", name))
    policy = {
        "default-src": "'none'",
        "base-uri": "'none'",
        "form-action": "'none'",
        "script-src": f"{_hash_source(import_map)} {_hash_source(loader_script)} 'strict-dynamic'",
        "style-src": _hash_source(style),
    }
    for directive, sources in (allowed_sources or {}).items():
        policy[directive] = f"{policy.get(directive, '')} {sources}".strip()

    environment = Environment(
        loader=FileSystemLoader(WEB_DIRECTORY / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    return environment.get_template(f"{name}.html").render(
        policy="; ".join(f"{directive} {sources}" for directive, sources in policy.items()),
        import_map=import_map,
        loader_script=loader_script,
        style=style,
        **context,
    )


def encode_embedded_json(value: object) -> str:
    """Serialise `value` as compact JSON that can't terminate the script element that holds it."""
    return htmlsafe_json_dumps(value, separators=(",", ":"))


def _collect_modules(entry_specifier: str) -> dict[str, str]:
    """Map the specifier of the entry module and of each transitive import to a data URL."""
    urls: dict[str, str] = {}
    pending = [entry_specifier]
    while pending:
        specifier = pending.pop()
        if specifier in urls:
            continue
        source = _read_asset(f"modules/{specifier.removeprefix('scenelab/')}")
        pending += IMPORT_PATTERN.findall(source)
        named_source = f"{source}//# sourceURL={specifier}\n"
        encoded_source = base64.b64encode(named_source.encode()).decode()
        urls[specifier] = f"data:text/javascript;base64,{encoded_source}"
    return urls


def _read_asset(relative_path: str) -> str:
    return (WEB_DIRECTORY / relative_path).read_text("utf-8")


def _hash_source(text: str) -> str:
    digest = hashlib.sha256(text.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
