"""The decoder's process: a file on stdin, and JSON on stdout. A PDF's pages are its arguments."""

import base64
import io
import json
import resource
import sys
from typing import Any

from PIL import Image, ImageOps, UnidentifiedImageError

# Every provider takes this, even in a request with many images, and most would shrink a larger one.
MAX_SIDE = 1568
MAX_ENCODED_BYTES = 1 << 20
MAX_PIXELS = 100_000_000
MAX_PAGES, MAX_DRAWN_PAGES, MAX_CHARACTERS = 50, 4, 50_000
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")
_MEMORY = 2 << 30
_PNG_END = b"IEND\xaeB`\x82"


class UnreadableMedia(Exception):
    pass


def main(pages: list[str]) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    print(json.dumps(answer(sys.stdin.buffer.read(), *map(int, pages))))


def answer(data: bytes, first: int = 0, last: int = 0) -> dict[str, Any]:
    try:
        if not data:
            raise UnreadableMedia("the file is empty")
        if not data[:1024].lstrip().startswith(b"%PDF-"):
            return _image(data)
        if not first:
            raise UnreadableMedia("it is a PDF, not an image. Name it in the message, as @FILE")
        return _pdf(data, first, last)
    except UnreadableMedia as error:
        return {"error": str(error)}
    except UnidentifiedImageError:
        return {"error": f"it is corrupt, or not an image ({', '.join(_FORMATS)}) or a PDF"}
    except MemoryError:
        return {"error": "it is too large to decode. Make a smaller copy"}
    except Exception as error:
        return {"error": f"it is corrupt or cut short ({error})"}


def _image(data: bytes) -> dict[str, Any]:
    Image.MAX_IMAGE_PIXELS = None
    image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
    text = f"{image.format} image, {image.width}x{image.height}"
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableMedia(
            f"the image is too large: {image.width}x{image.height} is over "
            f"{MAX_PIXELS // 10**6} million pixels. Make a smaller copy"
        )
    if getattr(image, "is_animated", False):
        text += ", first frame only"
    fits = max(image.size) <= MAX_SIDE
    image.draft(None, (MAX_SIDE, MAX_SIDE))
    image.load()
    # Any other file is encoded again, which leaves out metadata such as a photo's location.
    is_bare = image.format == "PNG" and not image.info and data.endswith(_PNG_END)
    if fits and is_bare and len(data) <= MAX_ENCODED_BYTES:
        return {"text": f"[{text}.]", "images": [_url("png", data)]}
    url, size = _encode(ImageOps.exif_transpose(image), lossless=image.format != "JPEG")
    if not fits or max(size) < max(image.size):
        text += f", scaled to {size[0]}x{size[1]}"
    return {"text": f"[{text}.]", "images": [url]}


def _encode(image: Image.Image, lossless: bool = True) -> tuple[str, tuple[int, int]]:
    if image.mode.startswith("I;16"):
        # A plain conversion would turn all but the darkest greys white.
        image = image.convert("I").point(lambda value: value / 256)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.info, side = {}, MAX_SIDE
    while True:
        image.thumbnail((side, side))
        kind, encoded = "png" if lossless else "jpeg", io.BytesIO()
        if image.mode == "RGBA" and not lossless:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image).convert("RGB")
        image.save(encoded, kind, quality=85)
        if encoded.tell() <= MAX_ENCODED_BYTES:
            return _url(kind, encoded.getvalue()), image.size
        side, lossless = side if lossless else side * 3 // 4, False


def _url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _pdf(data: bytes, first: int, last: int) -> dict[str, Any]:
    """Each page's text. A page that has none, or that is read alone, is drawn too."""
    import pypdfium2

    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if "password" in str(error):
            raise UnreadableMedia("the PDF needs a password. Make a copy without one") from None
        raise UnreadableMedia("the PDF is corrupt or cut short") from None
    if first > (total := len(document)):
        raise UnreadableMedia(f"its last page is {total}, and start_line counts a PDF's pages")
    parts: list[str] = []
    images: list[str] = []
    for number in range(first, min(last or total, total) + 1):
        page = document[number - 1]
        text = page.get_textpage().get_text_bounded().replace("\r\n", "\n").strip()
        is_full = sum(map(len, parts)) + len(text) > MAX_CHARACTERS or len(parts) == MAX_PAGES
        if parts and (is_full or len(images) == MAX_DRAWN_PAGES):
            parts.append(f"[More follows. Continue with start_line={number}.]")
            break
        drawn = not text or first == last or total == 1
        if drawn:
            images.append(_encode(page.render(MAX_SIDE / max(page.get_size())).to_pil())[0])
        if len(text) > MAX_CHARACTERS:
            text = f"{text[:MAX_CHARACTERS]} [page cut]"
        parts.append(f"[Page {number} of {total}{', also as an image' * drawn}]\n{text}".strip())
    whole = "\n\n".join(parts).replace("\0", "").encode(errors="replace").decode()
    return {"text": whole, "images": images}


if __name__ == "__main__":
    main(sys.argv[1:])
