"""Read HTML reports."""

import html
import re


def read_page_text(path):
    """Return the text of the page at `path`, without tags and with single spaces."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", path.read_text(encoding="utf-8"))).split())
