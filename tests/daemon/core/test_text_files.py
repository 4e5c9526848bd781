import pytest

from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.text_files import decode_utf8


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "cp1252", "shift_jis"])
def test_another_encoding_is_named_as_the_cause(encoding):
    with pytest.raises(BadRequest, match="encoding is not UTF-8"):
        decode_utf8("Always use tabs…".encode(encoding))


def test_a_cut_inside_a_character_is_no_fault_of_the_file():
    assert decode_utf8("\ufeffa\r\nb\r二".encode()[:-1], whole=False) == "a\nb\n"
