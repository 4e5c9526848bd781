import io

import pypdf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from fuse_daemon.features.web.extract import UnreadablePage, extract
from fuse_daemon.features.web.words import cut_at_word
from tests.support.web_site import article

TEXT = "The quick brown fox jumps over the lazy dog again and again"


def read(body, content_type="text/html", wanted=50_000):
    body = body.encode() if isinstance(body, str) else body
    return extract("https://a.example/", body, content_type, wanted)


def pdf(*pages, password=None):
    writer = pypdf.PdfWriter()
    writer.add_metadata({"/Title": "A paper"})
    face = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(name) for key, name in face.items()})
    for text in pages:
        sheet = writer.add_blank_page(600, 800)
        sheet["/Resources"][NameObject("/Font")] = DictionaryObject({NameObject("/F"): font})
        content = DecodedStreamObject()
        content.set_data(f"BT /F 12 Tf 50 700 Td ({text}) Tj ET".encode())
        sheet.replace_contents(content)
    if password:
        writer.encrypt(password)
    writer.write(output := io.BytesIO())
    return output.getvalue()


@pytest.mark.parametrize("label", ["text/html", "", "image/png", "application/pdf", "TEXT/HTML;x"])
def test_html_gives_its_main_text_whatever_its_label(label):
    title, text = read(article("Foxes", TEXT), label)
    assert title == "Foxes"
    assert text.count(TEXT) == 8
    assert not any(noise in text for noise in ("Sign in", "track()", "Imprint", "<p>"))


@pytest.mark.parametrize(
    "markup", ["<p>Hello there</p>", "<h1>Hello there</h1>", "<html><body>Hello there"]
)
def test_a_tiny_page_is_read(markup):
    assert read(markup)[1].lstrip("# ") == "Hello there"


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("iso-8859-1", "cp1252", "Die Größe kostet 5 € und heißt „schön“, sagen die Händler"),
        ("windows-1251", "cp1251", "Москва является столицей России и крупнейшим городом страны"),
        ("iso-8859-2", "iso8859-2", "Zażółć gęślą jaźń, powiedział głośno nauczyciel"),
        ("Shift_JIS", "cp932", "東京は日本の首都であり、①人口が最も多い都市です。"),
        ("gb2312", "gbk", "北京是中国的首都，也是全国的政治和文化中心。"),  # noqa: RUF001
        ("euc-kr", "cp949", "서울은 대한민국의 수도이며 가장 큰 도시입니다"),
        ("windows-1256", "cp1256", "القاهرة هي عاصمة مصر وأكبر مدنها"),
        ("utf-16", "utf-16", "Η Αθήνα είναι η πρωτεύουσα της Ελλάδας"),  # noqa: RUF001
    ],
)
def test_charsets_in_the_header_the_page_or_nowhere(label, codec, text):
    bare = article("T", text).encode(codec)
    assert text in read(bare, f"text/html; charset={label}")[1]
    assert text in read(article("T", text, f'<meta charset="{label}">').encode(codec))[1]
    assert text in read(bare)[1]


@pytest.mark.parametrize(
    ("label", "body"),
    [
        ("text/markdown", "# Größe\n\n<div>kept</div>\n\n    code\n"),
        ("text/plain", "<!doctype html><html><p>the source of a file</p>"),
        ("application/json", '{"a": "<p>é</p>"}'),
        ("text/html", '{"a": "<p>é</p>"}'),
        ("text/html; charset=nonsense", "just words, é"),
        ("application/octet-stream", "def f():\n\treturn '\x1b[0m'\n"),
    ],
)
def test_text_is_kept_as_it_is(label, body):
    assert read(body, label) == ("", body)


@pytest.mark.parametrize("label", ["application/pdf", "text/html"])
def test_a_pdf_is_read_as_far_as_wanted(label):
    paper = pdf("First page", "Second page", "Third page")
    assert read(paper, label, wanted=15) == ("A paper", "First page\n\nSecond page\n\n")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (pdf("x", password="secret"), "needs a password"),
        (pdf(""), "may be a scan"),
        (pdf("x")[:200], "damaged"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "binary"),
        (b"<html><body><div id=app></div><script>draw()</script></body></html>", "JavaScript"),
        (b" \r\n", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_says_why(body, cause):
    with pytest.raises(UnreadablePage, match=cause):
        read(body)


def test_a_huge_tree_is_cut_before_extraction():
    paragraphs = "".join(f"<p>Line {number} of it.</p>" for number in range(30_000))
    text = read(f"<html><body><article>{paragraphs}</article><p>After</p></body></html>")[1]
    assert text.startswith("Line 0 of it.")
    assert text.endswith("Line 19997 of it.\n\n[truncated at 20000 HTML elements]")


def test_text_without_spaces_is_cut_at_a_character():
    assert cut_at_word("a " + "東" * 1000, 1000) == "a " + "東" * 332


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("aé東😀", min_size=1, max_size=5), min_size=1), st.integers(20, 60))
def test_a_cut_keeps_as_many_whole_words_as_fit(words, limit):
    prefixes = [" ".join(words[: n + 1]) for n in range(len(words))]
    fitting = [prefix for prefix in prefixes if len(prefix.encode()) <= limit]
    assert cut_at_word(" ".join(words), limit) == fitting[-1]
