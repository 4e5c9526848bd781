"""Whether a review's time grows in proportion to its conversation."""

import tempfile
from contextlib import closing
from functools import partial

from bench.report import figure, median_seconds
from tests.support.harness import Fuse
from tests.support.scripted_model import ScriptedModel, call, say


def conversation(rpc, model, calls):
    writes = [call("bash", command=f"echo {n} > {calls}-{n}; make -v") for n in range(calls)]
    model.script(*writes, say("Done."))
    loop_id = rpc.start("go", mode="off")
    rpc.until("loop.parked")
    assert len(rpc.call("loop.review", loop_id=loop_id)["review"]["files"]) == calls
    return loop_id


def main():
    with (
        tempfile.TemporaryDirectory() as root,
        ScriptedModel(record=False) as model,
        closing(Fuse(root, model.url)) as fuse,
    ):
        fuse.git_init()
        with fuse.connect() as rpc:
            ids = [conversation(rpc, model, calls) for calls in (30, 300)]
            reviews = (partial(rpc.call, "loop.review", loop_id=i, html=True) for i in ids)
            short, long = median_seconds(*reviews, runs=5)
    detail = f"{long * 1e3:.0f} ms against {short * 1e3:.0f}"
    figure("A review page of 300 writing calls / of 30", long / short, at_most=10, detail=detail)


if __name__ == "__main__":
    main()
