"""Without TLS, a client connects only to loopback addresses. The resolver and the sockets are mocked."""

import socket

import pytest

from fedspim.client.connection import run_client
from fedspim.client.flower_client import ClientConfig
from fedspim.core.errors import FedspimError
from fedspim.federation.address import Address

DNS_RECORDS = {
    "192.0.2.1": ["192.0.2.1"],
    "2001:db8::1": ["2001:db8::1"],
    "remote.example": ["192.0.2.1"],
    "mixed.example": ["127.0.0.1", "192.0.2.1"],
    "local.example": ["::1", "127.0.1.1"],
}


@pytest.fixture
def attempted_hosts(monkeypatch):
    """Return the list of hosts that the client tries to connect to. Every attempt is refused."""
    hosts = []

    def resolve_host(host, port, **_):
        if host not in DNS_RECORDS:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET6 if ":" in ip else socket.AF_INET, 0, 0, "", (ip, port)) for ip in DNS_RECORDS[host]]

    def refuse_connection(address, **_):
        hosts.append(address[0])
        raise ConnectionRefusedError

    monkeypatch.setattr(socket, "getaddrinfo", resolve_host)
    monkeypatch.setattr(socket, "create_connection", refuse_connection)
    monkeypatch.setenv("no_grpc_proxy", "")  # The client sets it, and this restores it.
    return hosts


def connect_to_host(host, insecure=False):
    run_client(Address(host, 8080), (), 0, ClientConfig(), insecure)


@pytest.mark.parametrize("host", ["192.0.2.1", "2001:db8::1", "remote.example", "mixed.example", "unknown.example"])
def test_host_beyond_loopback_needs_insecure(attempted_hosts, host):
    with pytest.raises(FedspimError, match=r"loopback.*--credential, or --insecure"):
        connect_to_host(host)
    assert attempted_hosts == []
    with pytest.raises(FedspimError, match="cannot reach it"):
        connect_to_host(host, insecure=True)
    assert attempted_hosts == [host]


def test_client_connects_to_validated_addresses(attempted_hosts):
    with pytest.raises(FedspimError, match="cannot reach it"):
        connect_to_host("local.example")
    assert attempted_hosts == ["127.0.1.1", "::1"]
