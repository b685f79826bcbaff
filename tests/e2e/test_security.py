"""TLS, mTLS, SASL and MSK IAM against a real broker."""

import base64
from datetime import UTC, datetime, timedelta
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

import pytest
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from harness import leaks
from harness.secure_broker import PASSWORD, USER, secure_broker
from harness.sluicebox import FAILED

MECHANISMS = ["PLAIN", "SCRAM-SHA-512"]


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with secure_broker(tmp_path_factory.mktemp("services")) as started:
        yield started


@pytest.fixture
def broker(started):
    return started[0]


@pytest.fixture
def kafka(started):
    return started[1]


def connect(box, broker, listener: str, properties: dict[str, str]) -> None:
    box.environment["RUST_LOG"] = "trace"
    box.config["kafka"]["brokers"] = broker.listeners[listener]
    box.config["kafka"]["properties"] |= {"ssl.ca.location": str(broker.folder / "ca.crt"), **properties}


def sign_in(box, broker, mechanism: str, password: str) -> None:
    (box.folder / "password").write_text(f"{password}\n")
    box.environment["KAFKA_USER"] = USER
    connect(box, broker, "PASSWORD", {
        "security.protocol": "SASL_SSL", "sasl.mechanism": mechanism,
        "sasl.username": "${KAFKA_USER}", "sasl.password": "${file:password}",
    })  # fmt: skip


def assert_loads(kafka, box, feed) -> None:
    """The bad record makes the dead-letter producer sign in too."""
    bad = kafka.send(feed.topic, b"key", b"no event", partition=0)
    feed.write(range(60, 63))
    box.catch_up()
    assert box.lake.rows("silver/items") == feed.rows
    assert list(kafka.dead_letters(box.dead_letter_topic)) == [bad]


def assert_refused(box) -> str:
    box.run("keys", "init")
    failed = box.run("run", "--until-caught-up", "--timeout", "3s", exits=FAILED)
    assert box.lake.places("bronze/items") == []
    return failed.stderr


def files_with(box, secret: str) -> set[str]:
    return {where for _, where in leaks.find({"secret": secret}, leaks.in_files(box.folder))}


def test_tls(kafka, broker, box, feed):
    connect(box, broker, "TLS", {"security.protocol": "SSL"})
    assert_loads(kafka, box, feed)


def test_a_broker_from_another_authority_is_not_trusted(broker, box, feed):
    connect(box, broker, "TLS", {"security.protocol": "SSL", "ssl.ca.location": str(broker.folder / "stranger.crt")})
    assert broker.listeners["TLS"] in assert_refused(box)


def test_mtls_needs_the_client_certificate(kafka, broker, box, feed):
    connect(box, broker, "MTLS", {"security.protocol": "SSL"})
    assert_refused(box)

    key = broker.folder / "client.key"
    certificate = {"ssl.certificate.location": str(broker.folder / "client.crt"), "ssl.key.pem": f"${{file:{key}}}"}
    connect(box, broker, "MTLS", certificate)
    assert_loads(kafka, box, feed)
    assert files_with(box, key.read_text().splitlines()[10]) == set()


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_password_from_a_file_signs_in_and_is_never_printed(kafka, broker, box, feed, mechanism):
    sign_in(box, broker, mechanism, PASSWORD)
    assert_loads(kafka, box, feed)
    assert files_with(box, PASSWORD) == {"password"}


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_wrong_password_fails_and_is_never_printed(broker, box, feed, mechanism):
    sign_in(box, broker, mechanism, wrong := leaks.stem())
    assert "authentication" in assert_refused(box).strip().splitlines()[-1].lower()
    assert files_with(box, wrong) == {"password"}


def test_the_msk_iam_token_is_the_url_that_botocore_would_sign(kafka, broker, box, feed):
    credentials = Credentials("testing", leaks.stem(), f"{leaks.stem()}/+=")
    box.environment |= {"AWS_SECRET_ACCESS_KEY": credentials.secret_key, "AWS_SESSION_TOKEN": credentials.token}
    box.config["kafka"]["msk_iam"] = {"region": "eu-west-1"}
    connect(box, broker, "IAM", {})
    assert_loads(kafka, box, feed)

    token = broker.token_file.read_text()
    assert not set(token) & set("=+/"), "not unpadded URL-safe base64"
    url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
    query = dict(parse_qsl(url.query))
    # AWS's own signers add this after signing.
    assert query.pop("User-Agent")
    signed_at = datetime.strptime(query["X-Amz-Date"], "%Y%m%dT%H%M%S%z")
    assert abs(datetime.now(UTC) - signed_at) < timedelta(minutes=5)

    # Only signed, never sent.
    request = AWSRequest("GET", "https://kafka.eu-west-1.amazonaws.com/", params={"Action": "kafka-cluster:Connect"})
    with mock.patch("botocore.auth.get_current_datetime", return_value=signed_at):
        SigV4QueryAuth(credentials, "kafka-cluster", "eu-west-1", expires=900).add_auth(request)
    expected = urlsplit(request.url)
    assert (url[:3], query) == (expected[:3], dict(parse_qsl(expected.query)))
    for secret in (credentials.secret_key, credentials.token, query["X-Amz-Signature"]):
        assert files_with(box, secret) == set()
