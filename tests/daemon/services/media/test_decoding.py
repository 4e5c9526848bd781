"""Images and PDF files, as the decoder's process reads them."""

import io
import random
import struct
import zlib

import pytest
from PIL import Image

from fuse_daemon.services.media.worker import MAX_ENCODED_BYTES, answer
from tests.support.pictures import document, opened, picture


def claiming(width, height):
    data = picture()
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("PNG", "RGBA"), ("JPEG", "CMYK"), ("GIF", "P"), ("WEBP", "RGB"), ("BMP", "1"), ("TIFF", "L")],
)
def test_each_format_is_scaled_to_one_that_providers_take(kind, mode):
    decoded = answer(picture((3136, 40), kind, mode))
    image = opened(decoded["images"][0])
    assert image.format in ("PNG", "JPEG")
    assert image.size == (1568, 20)
    assert decoded["text"] == f"[{kind} image, 3136x40, scaled to 1568x20.]"


def test_noise_is_made_small_enough():
    noise = Image.frombytes("RGB", (700, 700), random.Random(1).randbytes(3 * 700**2))
    noise.save(saved := io.BytesIO(), "BMP")
    assert len(answer(saved.getvalue())["images"][0]) < MAX_ENCODED_BYTES * 4 / 3


def test_a_photo_is_turned_upright_and_loses_its_metadata():
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "a camera"})
    image = opened(answer(picture(kind="JPEG", exif=exif))["images"][0])
    assert (image.size, dict(image.getexif())) == ((6, 8), {})


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs", "not an image"),
        (picture((300, 300))[:200], "cut short"),
        (claiming(60_000, 60_000), "60000x60000 is over 100 million pixels"),
        (b"%PDF-1.7 and nothing", "corrupt"),
    ],
    ids=range(5),
)
def test_a_bad_file_names_its_fault(data, cause):
    assert cause in answer(data, 1)["error"]


def test_a_pdf_gives_text_and_draws_the_pages_that_have_none():
    data = document("first words", "", "last words")
    whole, alone = answer(data, 1), answer(data, 3, 3)
    assert whole["text"].split("\n\n") == [
        "[Page 1 of 3]\nfirst words",
        "[Page 2 of 3, also as an image]",
        "[Page 3 of 3]\nlast words",
    ]
    assert len(whole["images"]) == len(alone["images"]) == 1
    assert "last page is 3" in answer(data, 4)["error"]
    assert "Continue with start_line=51" in answer(document(*["text"] * 60), 1)["text"]
