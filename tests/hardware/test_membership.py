"""Where the coordinator listens. Names and interfaces are stand-ins, except between network namespaces."""

import json
import os
import shutil
import socket
import subprocess
from types import SimpleNamespace

import pytest
from fresh_python import answers, start

from cleanjax.config.settings import Settings
from cleanjax.errors import UsageError
from cleanjax.hardware import addresses, membership, platforms

BIND = "JAX_COORDINATOR_BIND_ADDRESS"


@pytest.fixture
def host(monkeypatch, tmp_path):
    """A host called node1, as Debian sets one up, with a container bridge beside its network."""
    names = {"node1": ["127.0.1.1"], "localhost": ["::1", "127.0.0.1"], "both": ["127.0.1.1", "fe80::1", "10.0.0.1"]}
    interfaces = {"lo": "127.0.0.1", "docker0": "172.17.0.1", "eth0": "10.0.0.1"}

    def look_up(name, *_, **__):
        if name not in names and not name[0].isdigit() and ":" not in name:
            raise socket.gaierror
        return [(None, None, None, "", (address, 0)) for address in names.get(name, [name])]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: SimpleNamespace(close=lambda: None))
    monkeypatch.setattr(
        "psutil.net_if_addrs",
        lambda: {name: [SimpleNamespace(family=socket.AF_INET, address=each)] for name, each in interfaces.items()},
    )
    routes = tmp_path / "route"
    routes.write_text("Iface\tDestination\tGateway\ndocker0\t000011AC\t00000000\neth0\t00000000\tFE00000A\n")
    monkeypatch.setattr(addresses, "ROUTES", routes)
    return SimpleNamespace(routes=routes, interfaces=interfaces)


def meeting(address, process=0, **environ):
    found = membership.membership(Settings(coordinator_address=address, num_processes=2, process_id=process), environ)
    assert found["cluster_detection_method"] == "deactivate"
    return found["coordinator_address"], found["coordinator_bind_address"]


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("node1:7", "10.0.0.1:7"),
        ("both:7", "10.0.0.1:7"),
        ("172.17.0.1:7", "172.17.0.1:7"),
        ("localhost:7", "127.0.0.1:7"),
        ("127.0.1.1:7", "127.0.1.1:7"),
        ("[::1]:7", "[::1]:7"),
    ],
)
def test_the_coordinator_listens_on_the_one_address_that_its_peers_reach(host, given, used):
    assert meeting(given) == (used, used)


def test_a_second_process_on_the_coordinators_host_finds_the_same_address(host):
    assert meeting("node1:7", process=1)[0] == "10.0.0.1:7"


def test_a_peer_keeps_a_name_that_does_not_resolve_yet(host):
    assert meeting("starting:7", process=1)[0] == "starting:7"


def test_with_no_default_route_several_addresses_are_not_guessed_among(host):
    host.routes.write_text("")
    with pytest.raises(UsageError, match=r"172\.17\.0\.1, 10\.0\.0\.1"):
        meeting("node1:7")
    del host.interfaces["docker0"]
    assert meeting("node1:7")[1] == "10.0.0.1:7"
    del host.interfaces["eth0"]
    assert meeting("node1:7")[1] == "127.0.1.1:7"


@pytest.mark.parametrize(("bind", "reached"), [("172.17.0.1:7", "172.17.0.1:7"), ("[::]:7", "10.0.0.1:7")])
def test_the_users_bind_address_is_honoured(host, bind, reached):
    assert meeting("node1:7", **{BIND: bind}) == (reached, bind)


@pytest.mark.parametrize(
    ("address", "environ", "message"),
    [
        ("0.0.0.0:7", {}, "every interface"),
        ("[::]:7", {}, "every interface"),
        ("nowhere:7", {}, "no such host"),
        ("node1", {}, "takes HOST:PORT"),
        ("node1:70000", {}, "takes HOST:PORT"),
        ("node1:7", {BIND: "eth0"}, f"{BIND} takes HOST:PORT"),
    ],
)
def test_a_bad_address_is_refused(host, address, environ, message):
    with pytest.raises(UsageError, match=message):
        meeting(address, **environ)


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UsageError, match="already in use"):
        meeting(f"127.0.0.1:{taken.getsockname()[1]}")


def slurm(nodes, process, tasks=4):
    values = {"STEP_NODELIST": nodes, "JOB_ID": 7, "NTASKS": tasks, "PROCID": process, "LOCALID": 1}
    return {f"SLURM_{name}": str(value) for name, value in values.items()}


@pytest.mark.parametrize(
    ("nodes", "first"), [("gpu[07-09,11],cpu1", "gpu07"), ("a1,b[2-3]", "a1"), ("r[1-2]n[3,5]", "r1n3")]
)
@pytest.mark.parametrize(("visible", "own"), [("0,1,2,3", [2, 3]), ("2,3", None)])
def test_slurms_variables_give_the_membership(host, nodes, first, visible, own):
    found = membership.membership(
        Settings(learner_device_ids=(1,)), slurm(nodes, 3) | {"CUDA_VISIBLE_DEVICES": visible}
    )
    assert found["coordinator_address"] == f"{first}:61112"
    assert (found["num_processes"], found["process_id"], found.get("local_device_ids")) == (4, 3, own)


@pytest.mark.parametrize("nodes", ["node[1-2]", "node[1,2,5]", "node1,node2"])
def test_under_slurm_the_coordinator_faces_the_second_node(host, monkeypatch, nodes):
    monkeypatch.setattr(addresses, "facing", {"node2": "192.168.5.1"}.get)
    assert membership.membership(Settings(), slurm(nodes, 0))["coordinator_bind_address"] == "192.168.5.1:61112"


def test_a_pods_coordinator_listens_on_its_own_address(host, monkeypatch):
    """JAX's real detection, with a stand-in for its call to the metadata server."""
    metadata = {"agent-worker-number": "0", "worker-network-endpoints": "a:1:10.0.0.1,b:2:10.0.0.2", "tpu-env": ""}
    monkeypatch.setattr("jax._src.clusters.cloud_tpu_cluster.get_metadata", lambda key: (metadata[key], 200))
    monkeypatch.setattr("jax._src.clusters.cloud_tpu_cluster.running_in_cloud_tpu_vm", True)
    monkeypatch.setattr(platforms, "has_software", lambda _: True)
    monkeypatch.setattr(os, "environ", {"JAX_COORDINATOR_PORT": "7"})
    found = membership.membership(Settings(platform="tpu"), {})
    assert found["coordinator_bind_address"] == found["coordinator_address"] == "10.0.0.1:7"
    assert (found["num_processes"], found["process_id"]) == (2, 0)


@pytest.fixture
def two_hosts(tmp_path):
    """For each of two network namespaces joined by one cable, the command that runs a program as that host."""
    names = [f"cleanjax-{os.getpid()}-{index}" for index in (1, 2)]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]], capture_output=True).returncode:
        pytest.skip("network namespaces need root and iproute2")
    try:
        setup = [f"netns add {names[1]}", f"-n {names[0]} link add cable type veth peer cable netns {names[1]}"]
        commands = []
        for own, name in enumerate(names, 1):
            setup += [f"-n {name} {step}" for step in (f"addr add 10.77.0.{own}/24 dev cable", "link set cable up")]
            setup += [f"-n {name} link set lo up"]
            hosts = tmp_path / name
            hosts.write_text(f"127.0.0.1 localhost\n127.0.1.1 node{own}\n10.77.0.{3 - own} node{3 - own}\n")
            become = f'hostname node{own} && mount --bind "$0" /etc/hosts && exec "$@"'
            commands.append(["ip", "netns", "exec", name, "unshare", "--uts", "--mount", "sh", "-c", become, hosts])
        for step in setup:
            subprocess.run(["ip", *step.split()], check=True)
        yield commands
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


@pytest.mark.parametrize("started_by", ["flags", "srun"])
def test_hosts_whose_names_mean_loopback_to_themselves_meet(two_hosts, started_by):
    code = """
    import psutil
    args = Settings(distributed=True, **json.loads(os.environ["FLAGS"]))
    tuning.prepare()
    _, process = cluster.join(args)
    heard = cluster.exchange({"from": process})
    sockets = psutil.Process().net_connections()
    listening = {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == psutil.CONN_LISTEN}
    cluster.leave()
    answer(heard, sorted(listening))
    """
    processes = []
    for process, command in enumerate(two_hosts):
        flags = {"coordinator_address": "node1:29500", "num_processes": 2, "process_id": process}
        environ = {"FLAGS": json.dumps(flags)}
        if started_by == "srun":
            environ = slurm("node[1-2]", process, tasks=2) | {"FLAGS": "{}"}
        processes.append(start(code, under=command, **environ))
    heard = [{"from": 0}, {"from": 1}]
    assert answers(*processes, timeout=90) == [[heard, ["10.77.0.1"]], [heard, ["10.77.0.2"]]]
