"""A real S3 server on loopback: SeaweedFS."""

import json
import secrets
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.waiting import free_ports, wait_until

BUCKET = "runs"
KEY, SECRET = "dummy-access-key", "dummy-secret-key"


class S3Server:
    def __init__(self, folder):
        self._folder = folder
        self._ports = free_ports(8)
        self.environ = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports[6]}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def prefix(self):
        return f"s3://{BUCKET}/{secrets.token_hex(4)}"

    def start(self):
        identity = {
            "name": "tests",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        (self._folder / "s3.json").write_text(json.dumps({"identities": [identity]}), encoding="utf-8")
        names = [
            f"{part}.{port}" for part in ("master", "volume", "filer", "s3") for port in ("port", "port.grpc")
        ]
        command = [
            "weed",
            "server",
            "-dir=.",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-s3",
            "-s3.config=s3.json",
        ]
        command += [
            "-s3.port.iceberg=0",
            "-master.volumeSizeLimitMB=256",
            "-volume.max=30",
            "-master.raftHashicorp",
        ]
        command += ["-volume.preStopSeconds=0", "-master.telemetry=false"]
        command += [f"-{name}={port}" for name, port in zip(names, self._ports, strict=True)]
        with open(self._folder / "log", "ab") as log:
            self.process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        wait_until(self._answers, "the S3 server")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        assert self.process.poll() is None, (self._folder / "log").read_text(encoding="utf-8")[-2000:]
        self._client = getattr(self, "_client", None) or boto3.session.Session(KEY, SECRET).client(
            "s3",
            "us-east-1",
            endpoint_url=self.environ["AWS_ENDPOINT_URL"],
            config=Config(retries={"max_attempts": 0}),
        )
        try:
            if not self._client.list_buckets()["Buckets"]:
                self._client.create_bucket(Bucket=BUCKET)
            return self._client.put_object(Bucket=BUCKET, Key="ready", Body=b"x" * 5000)
        except (BotoCoreError, ClientError):
            return False


@contextmanager
def s3_server(folder):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS (weed) is not on PATH: run `make tools`")
    server = S3Server(folder)
    try:
        server.start()
        yield server
    finally:
        server.stop()
