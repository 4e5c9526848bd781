"""A page's bytes to its text. This runs in the parser's sandbox, never in the daemon."""

import io
import re
from itertools import islice

import trafilatura
from w3lib.encoding import html_to_unicode

_HTML_START = re.compile(r"\s*(?:<\?xml[^>]*>\s*)?<(?:!doctype\s+html|html|head|body)\b", re.I)
_HTML_TAG = re.compile(r"<(?:html|head|body|div|p|article|h1|pre|table|script)[\s>]", re.I)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_SAMPLE = 2048
# Extraction takes seconds on a huge tree, for text that would be cut off anyway.
_ELEMENTS = 20_000


class UnreadablePage(Exception):
    pass


def extract(url: str, body: bytes, content_type: str, wanted: int) -> tuple[str, str]:
    """The title and the text, which may stop after `wanted` characters.

    Servers mislabel pages, so the bytes count for more than the label.
    """
    if body[:_SAMPLE].lstrip().startswith(b"%PDF-"):
        return _pdf(body, wanted)
    label = content_type.partition(";")[0].strip().lower()
    text = html_to_unicode(content_type, body, url=url)[1]
    sample = text[:_SAMPLE]
    if len(_CONTROL.findall(sample)) > len(sample) / 50:
        raise UnreadablePage(f"it is binary data, labelled {label[:80] or 'as nothing'}")
    if not text.strip():
        raise UnreadablePage("it is empty")
    # Code hosts serve the source of an HTML file as text/plain.
    if label != "text/plain" and (
        _HTML_START.match(sample)
        or ("html" in label and not sample.startswith(("{", "[")) and _HTML_TAG.search(text))
    ):
        return _html(text, max(_ELEMENTS, wanted // 10))
    return "", text


def _html(markup: str, elements: int) -> tuple[str, str]:
    # trafilatura turns down a fragment that does not look like a document.
    tree = trafilatura.load_html(markup if "<html" in markup.lower() else f"<html>{markup}</html>")
    if tree is None:
        raise UnreadablePage("its HTML holds no text")
    title = tree.findtext(".//title") or ""
    last = next(islice(tree.iter(), elements, None), None)
    if last is not None:
        for node in (last, *last.iterancestors()):
            if (parent := node.getparent()) is not None:
                del parent[parent.index(node) + 1 :]
    text = trafilatura.extract(tree, output_format="markdown")
    if not text:
        raise UnreadablePage(
            "it holds no text; it may need JavaScript, which web_fetch does not run"
        )
    return title, text if last is None else f"{text}\n\n[truncated at {elements} HTML elements]"


def _pdf(body: bytes, wanted: int) -> tuple[str, str]:
    import pypdf

    try:
        reader = pypdf.PdfReader(io.BytesIO(body))
        title = reader.metadata.title if reader.metadata else ""
        text = ""
        for page in reader.pages:
            text += page.extract_text().strip() + "\n\n"
            if len(text) > wanted:
                break
    except pypdf.errors.FileNotDecryptedError:
        raise UnreadablePage("the PDF needs a password") from None
    except pypdf.errors.PyPdfError:
        raise UnreadablePage("the PDF is damaged") from None
    if not text.strip():
        raise UnreadablePage("the PDF holds no text; it may be a scan")
    return str(title or ""), text
