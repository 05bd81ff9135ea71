"""Render Jinja templates into self-contained HTML pages that need no network."""

import re
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from ascend_assets.core.resources import Language, text
from ascend_assets.core.safe_names import escape_controls
from ascend_assets.render import formats

_FILTERS = (
    formats.duration,
    formats.figure,
    formats.moment,
    formats.percent,
    formats.shortened,
)
_FLAG = re.compile(r"[(（]?(?<![a-z-])--[a-z][a-z-]{1,40}")
_SHORT_TEXT = 24


def render(template: str, lang: Language, /, **view: Any) -> str:
    """Fill a template, which has `t(key, **values)`, `lang`, `_FILTERS` and the test `known`."""
    page = _environment(lang).get_template(template).render(**view)
    return escape_controls(page)


@cache
def _environment(lang: Language) -> Environment:
    environment = Environment(
        loader=PackageLoader("ascend_assets", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.globals.update(lang=lang, t=lambda key, /, **values: text(key, lang, **values))
    environment.filters.update({function.__name__: function for function in _FILTERS})
    environment.filters.update(prose=_prose, breakable=_breakable)
    environment.tests["known"] = formats.known
    return environment


def _prose(words: str) -> Markup:
    """Escape the text, and prevent line breaks at the hyphens of a command-line flag."""
    return Markup(_FLAG.sub(r'<span class="flag">\g<0></span>', str(escape(words))))


def _breakable(words: str) -> Markup:
    """Escape the text, and let a long list of shapes break between tensors."""
    if isinstance(words, Markup) or len(words) <= _SHORT_TEXT:
        return escape(words)
    return Markup("<wbr>").join(re.split(r"(?<=;)(?=\d)", words))
