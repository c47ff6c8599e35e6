"""Hooks for MkDocs. Formulas become MathML at build time, so the site needs no network."""

from typing import Any

from latex2mathml.converter import convert
from markdown import Extension, Markdown


class _NoInlineHtml(Extension):
    """Docstrings write an inner product as <w, x>, which is no tag."""

    def extendMarkdown(self, md: Markdown) -> None:
        md.inlinePatterns.deregister("html")


def _formula(source: str, *_: Any, **__: Any) -> str:
    return f"<p>{convert(source, display='block')}</p>"


def on_config(config: Any) -> None:
    fence = {"name": "math", "class": "math", "format": _formula}
    config.mdx_configs["pymdownx.superfences"] = {"custom_fences": [fence]}
    config.markdown_extensions.append(_NoInlineHtml())
