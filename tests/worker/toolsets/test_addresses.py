"""The address rule as a pure function: nothing here opens a connection."""

import pytest

from teambus_protocol.schema.errors import InvalidInput
from teambus_worker.toolsets.addresses import AddressRule

PUBLIC = "8.8.8.8 172.32.0.1 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::808:808"
NOT_PUBLIC = """
    0.0.0.0 127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 192.0.0.192 168.63.129.16
    198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1%eth0 fd00:ec2::254 fec0::1 ff0e::1 2001:db8::1
    ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1:: 2001::1 127.1 2130706433 0177.0.0.1
"""


@pytest.mark.parametrize("address", PUBLIC.split())
def test_a_public_address_is_permitted(address):
    assert AddressRule().permits("example.com", address)


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_any_other_address_is_refused(address):
    assert not AddressRule().permits("example.com", address)


def test_allowing_a_host_or_a_network_opens_nothing_else():
    rule = AddressRule(["Wiki.Example", "10.1.0.0/16"])
    assert rule.permits("wiki.example.", "192.168.0.9") and rule.permits("other.example", "10.1.2.3")
    assert not rule.permits("evil.wiki.example", "192.168.0.9") and not rule.permits("other.example", "10.2.0.1")


@pytest.mark.parametrize("entry", ["http://wiki.example", "wiki.example:8080", "10.0.0.0/40", "*", ""])
def test_an_entry_that_could_never_match_is_refused(entry):
    with pytest.raises(InvalidInput, match="Give a host name"):
        AddressRule([entry])
