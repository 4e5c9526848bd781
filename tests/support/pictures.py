"""Small images and PDF files."""

import base64
import io

from PIL import Image


def picture(size=(8, 6), kind="PNG", mode="RGB", color="red", **options):
    Image.new(mode, size, color).save(saved := io.BytesIO(), kind, **options)
    return saved.getvalue()


def opened(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def document(*pages):
    """A PDF with one line of text on each page."""
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = " ".join(f"{3 + 2 * number} 0 R" for number in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for text in pages:
        drawn, box = f"BT /F 12 Tf 9 40 Td ({text}) Tj ET", "/MediaBox[0 0 200 100]"
        objects += [
            f"<</Type/Page/Parent 2 0 R{box}/Resources{font}/Contents {len(objects) + 2} 0 R>>",
            f"<</Length {len(drawn)}>>stream\n{drawn}\nendstream",
        ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF\n".encode()
