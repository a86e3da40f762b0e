import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.command_process import as_json, records
from tests.support.helm_release import installed, wait_for
from tests.support.programs import run
from tests.support.sweeps import EXAMPLE, on_busybox

pytestmark = [pytest.mark.cluster, pytest.mark.soak, pytest.mark.timeout(3000)]

OUT = "s3://windtunnel/sweep"
COMMAND = ("windtunnel", "run", ".", "--out", OUT, "--concurrency", "4")


def test_a_sweep_stopped_in_its_confirmation_is_resubmitted_to_the_same_answer(tmp_path):
    with installed() as release, ThreadPoolExecutor(1) as background:
        bucket, folder = release.bucket(), on_busybox(tmp_path / "suite")
        token = {"RAY_AUTH_TOKEN": release.secret("ray-token")["auth_token"]}

        def jobs(*arguments):
            return run(
                "ray", "job", *arguments, "--address", release.url("ray", 8265), env=os.environ | token
            )

        def is_confirming():
            assert not job.done(), job.result().stdout[-3000:]
            stored = bucket.objects.filter(Prefix="sweep/stages/")
            return any(json.load(item.get()["Body"])["name"] == "confirm" for item in stored)

        job = background.submit(release.submit, folder, *COMMAND, check=False)
        submission = wait_for(lambda: re.search(r"raysubmit_\w+", jobs("list").stdout), "the job")[0]
        wait_for(is_confirming, "the confirmation", timeout_s=1500)
        jobs("stop", submission)
        job.result()
        (halfway,) = as_json("report", OUT, code=3, env=release.store_environment())["composition"]
        assert (halfway["stages"][-1]["name"], halfway["culprits"]) == ("confirm", [])

        release.submit(folder, *COMMAND)
        resumed = release.pull(OUT, tmp_path / "pulled")

    finished = [record for record in records(tmp_path / "pulled") if record["cause"] == "finished"]
    assert len({record["trial"]["id"] for record in finished}) == resumed["trials"]["planned"]
    assert {record["environment"]["sandbox"] for record in finished} == {"kubernetes"}
    (row,) = resumed["composition"]
    (unbroken,) = as_json("run", EXAMPLE, "--out", tmp_path / "here")["composition"]
    assert row["culprits"] == ["quick-docs"]
    for field in ("culprits", "crowding", "summary", "reasons", "stages"):
        assert row[field] == unbroken[field]
