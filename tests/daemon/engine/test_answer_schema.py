import pytest

from fuse_daemon.core.errors import BadRequest
from fuse_daemon.engine.answer_schema import SchemaMismatch, conforming, schema_text

COUNT = {"properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "number"}}}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "whole"}, r"\$\.type"),
        ({"pattern": "("}, "regex"),
        ({"items": {"$ref": "other.json"}}, "leads nowhere"),
        ({"$ref": "#/$defs/absent"}, "leads nowhere"),
        ({"$dynamicRef": "absent"}, "leads nowhere"),
        ({"$ref": "#/title", "title": "no schema"}, "leads nowhere"),
        ({"$ref": "#"}, "circular"),
        ({"$schema": 7}, "must be a string"),
        ({"title": "x" * 70_000}, "64 KiB"),
    ],
)
def test_a_bad_schema_names_its_fault(schema, cause):
    with pytest.raises(BadRequest, match=cause):
        schema_text(schema)


@pytest.mark.parametrize("answer", [' {"n": 1}\n', 'Here:\n```json\n{"n": 1}\n```\nDone.'])
def test_the_json_alone_is_kept(answer):
    assert conforming(answer, schema_text(COUNT)) == '{"n": 1}'


@pytest.mark.parametrize("answer", ["", "one", '{"n": "1"}', '{"n": NaN}', "[" * 100_000], ids=len)
def test_anything_else_is_a_mismatch(answer):
    with pytest.raises(SchemaMismatch):
        conforming(answer, schema_text(COUNT))


def test_a_price_is_a_multiple_of_a_cent():
    prices = schema_text({"items": {"$ref": "#/$defs/p"}, "$defs": {"p": {"multipleOf": 0.01}}})
    assert conforming('[19.99, 3, "free"]', prices) == '[19.99, 3, "free"]'
    with pytest.raises(SchemaMismatch, match="not a multiple"):
        conforming("[19.995]", prices)
