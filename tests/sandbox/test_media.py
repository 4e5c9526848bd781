"""`read_file` on images and PDF files, in the real sandbox."""

import pytest

from tests.support.pictures import document, opened, picture
from tests.support.workspace import put

pytestmark = pytest.mark.anyio


async def test_read_file_shows_images_and_pdf_files(project):
    put(project.path / "screenshot", picture())
    put(project.path / "Paper.PDF", document("an abstract", "the proof"))
    with open(project.path / "huge.png", "wb") as file:
        file.truncate(1 << 30)
    async with project.open() as loop:
        shown = await loop.call("read_file", path="screenshot")
        assert opened(shown.images[0]).getpixel((0, 0)) == (255, 0, 0)
        assert "the proof" in (await loop.call("read_file", path="Paper.PDF")).text
        assert "over 32 MiB" in (await loop.call("read_file", path="huge.png")).text
