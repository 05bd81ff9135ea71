"""Show a result in a notebook."""

from html import escape

from ascend_assets.core.safe_names import escape_controls


def preformatted(summary: str) -> str:
    """The terminal's summary as HTML. It takes the notebook's own colours and fonts."""
    return f'<pre style="white-space:pre-wrap">{escape(escape_controls(summary))}</pre>'
