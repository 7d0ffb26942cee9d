"""Who may do what, and the stated limits, over real connections."""

import asyncio
import ssl
from dataclasses import replace
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
import trustme

from tests.cluster import quick_cluster
from tests.support import tiger, tiger_error, tiger_json
from tiger import Client, ConflictError, DeniedError, InputError, UnavailableError
from tiger.wire import limits
from tiger.wire.auth import Credential, Gate, Role
from tiger.wire.codec import pack, with_errors
from tiger.wire.identity import Identity
from tiger.wire.listener import Listener
from tiger.wire.methods import Method
from tiger.wire.service import Service
from tiger.wire.transport import MESSAGE_LENGTH, HttpTransport


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("cluster"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "s.pem")
    listener = Listener(tls_cert=folder / "s.pem")
    with quick_cluster(folder, listener=listener, ca_file=folder / "ca.pem") as cluster:
        with cluster.client() as client:
            client.put("name", bytes(300_000))
        yield cluster


def client_for(cluster, role):
    key = tiger_json("keys", "add", role, "--cluster", cluster.folder)
    return Client(replace(cluster.connection, **key)), Credential(**key)


async def call(cluster, credential, url, method, **message):
    transport = HttpTransport(credential, cluster.connection.ca_file)
    try:
        return await transport.call(url, method, message)
    finally:
        await transport.close()


def fetch(cluster, request):
    return urlopen(request, context=ssl.create_default_context(cafile=cluster.connection.ca_file))


async def test_only_health_and_metrics_are_open(cluster):
    stranger = Gate(Identity.create().secret).issue(Role.SERVER)
    promoted = Credential("TG4" + cluster.connection.access_key[3:], cluster.connection.secret_key)
    for server in cluster.servers:
        assert server.url.startswith("https://")
        assert fetch(cluster, f"{server.url}/health").status == 200
        assert fetch(cluster, f"{server.url}/metrics").status == 200
        for credential in (Credential("", ""), stranger, promoted):
            for method in ("lookup", "read", "status", "anything"):
                with pytest.raises(DeniedError):
                    await call(cluster, credential, server.url, method)
    with pytest.raises(HTTPError, match="401"):
        fetch(cluster, cluster.connection.master_url)


def test_each_role_stops_at_its_own_limit(cluster):
    with client_for(cluster, "read")[0] as reader, client_for(cluster, "write")[0] as writer:
        assert reader.get("name") == bytes(300_000)
        writer.put("other", b"x")
        refused = [
            lambda: reader.put("x", b""),
            lambda: reader.delete("other"),
            lambda: writer.migrate(),
            lambda: writer.call("add_key", role="admin", label=""),
        ]
        for attempt in refused:
            with pytest.raises(DeniedError, match="needs the"):
                attempt()
    datanode, admin = cluster.servers[1].url, cluster.connection.credential
    with pytest.raises(DeniedError, match="server role"):
        asyncio.run(call(cluster, admin, datanode, "drop", position=(0, 0), copies=[]))


def test_a_mistyped_key_is_not_revoked_in_place_of_the_one_that_is_meant(cluster):
    with cluster.client() as admin:
        key = admin.call("add_key", role="read", label="", scope=(["photos/"], [])).access_key
        for typed in (key[:-8], key[:12], f"{key} ", f"{key[:15]}0{key[16:]}", key[:9] + key[10:]):
            with pytest.raises(InputError, match=f"did you mean {key}"):
                admin.call("revoke_key", access_key=typed)
        admin.call(
            "revoke_key", access_key=Identity.load(cluster.folder).gate().issue(Role.READ)[0]
        )


def test_a_revoked_key_is_refused_everywhere_and_after_a_restart(cluster):
    client, key = client_for(cluster, "read")
    with client:
        located = client.locate("name")
        tiger("keys", "revoke", key.access_key, "--cluster", cluster.folder)
        with pytest.raises(DeniedError, match="revoked"):
            client.get(located)
        cluster.restart(cluster.servers[0])
        with pytest.raises(DeniedError, match="revoked"):
            client.stat("name")
    with cluster.client() as admin, pytest.raises(ConflictError, match="last admin key"):
        admin.call("revoke_key", access_key=cluster.connection.access_key)


def test_secrets_reach_no_log_or_command_line(cluster):
    for secret in (cluster.connection.secret_key, Identity.load(cluster.folder).secret):
        for server in cluster.servers:
            assert secret not in server.log.read_text() + " ".join(server.process.args)
        assert secret not in repr(cluster.connection) + repr(Identity.load(cluster.folder))


def test_an_untrusted_certificate_is_refused(cluster):
    with Client(replace(cluster.connection, ca_file=None)) as client:
        with pytest.raises(DeniedError, match="untrusted certificate"):
            client.stat("name")


def test_a_listener_beyond_loopback_needs_tls_unless_waived():
    with pytest.raises(InputError, match="--tls-cert, or else --no-tls"):
        Listener("0.0.0.0").tls()
    assert Listener("0.0.0.0", no_tls=True).tls() is None


def test_a_policy_file_cannot_be_named_over_the_network(cluster, tmp_path):
    (tmp_path / "p.py").write_text("def policy(problem): ...")
    for command in (["policy"], ["migrate", "--policy"], ["migrate", "--dry-run", "--policy"]):
        assert "unknown policy" in tiger_error(
            *command, tmp_path / "p.py", "--cluster", cluster.folder
        )


def test_requests_past_a_limit_or_malformed_are_refused(cluster):
    with cluster.client() as client:
        wanted = {"avoid_places": [], "avoid_nodes": []}
        assert "2048 bytes" in str(
            with_errors(client.call("allocate", files=[["n" * 2049, 1, 1]], **wanted).files)[0]
        )
        with pytest.raises(InputError, match="length <= 1000"):
            client.call("stat", names=["a"] * 1001)
        with pytest.raises(InputError, match="at most 8192 bytes"):
            client.put("a", b"", metadata={"k": "v" * 8192})
        with pytest.raises(InputError, match=r"stat: .*names\[0\]"):
            client.call("stat", names=[5])
    headers = {"Authorization": "Bearer " + ":".join(cluster.connection.credential)}
    for extra in ({MESSAGE_LENGTH: str(limits.MESSAGE_BYTES_MAX + 1)}, {}):
        with pytest.raises(HTTPError, match="400"):
            fetch(cluster, Request(f"{cluster.servers[0].url}/v1/stat", b"\xc1", headers | extra))


async def test_requests_wait_their_turn_and_past_the_queue_are_refused():
    gate, release, inside = Gate("secret"), asyncio.Event(), []
    service, key = Service(gate), gate.issue(Role.READ)

    async def work():
        inside.append(1)
        await release.wait()

    async def request(method="work"):
        with service.admit(key, method):
            await service.handle(method, pack({}), None)

    service.bind({"work": work}, {"work": Method(Role.READ)})
    most = limits.REQUESTS_ACTIVE_MAX + limits.REQUESTS_WAITING_MAX
    tasks = [asyncio.create_task(request()) for _ in range(most)]
    await asyncio.sleep(0)
    assert len(inside) == limits.REQUESTS_ACTIVE_MAX
    with pytest.raises(UnavailableError, match="already has"):
        await request()
    await request("ping")
    release.set()
    await asyncio.gather(*tasks)
    assert len(inside) == most
