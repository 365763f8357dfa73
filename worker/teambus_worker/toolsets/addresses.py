"""Which network addresses a model may fetch from."""

from collections.abc import Iterable, Mapping
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from teambus_protocol.schema.errors import InvalidInput

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Python calls these global, or some of its releases do: protocol assignments, and Azure's host agent.
_NOT_PUBLIC = (IPv4Network("192.0.0.0/24"), IPv4Network("168.63.129.16/32"))


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv4Address):
        return address.is_global and not address.is_multicast and not any(address in n for n in _NOT_PUBLIC)
    if address in _NAT64:
        return is_public(IPv4Address(address.packed[-4:]))
    if carried := address.ipv4_mapped or address.sixtofour:
        return is_public(carried)
    return address in _GLOBAL_UNICAST and address.is_global and not address.teredo


class AddressRule:
    """Public addresses, and the host names, addresses and networks that the user allows besides."""

    def __init__(self, allow: Iterable[str] = ()) -> None:
        self._hosts: set[str] = set()
        self._networks: list[IPv4Network | IPv6Network] = []
        entries = [allow] if isinstance(allow, str) else list(allow) if isinstance(allow, Iterable) else [allow]
        if isinstance(allow, Mapping) or any(isinstance(entry, int | None) for entry in entries):
            raise InvalidInput(f"allow= takes a list of host names, addresses and networks, not {allow!r}.")
        for entry in entries:
            try:
                self._networks.append(ip_network(entry, strict=False))
            except ValueError:
                if not entry or any(char in entry for char in "/:* "):
                    raise InvalidInput(
                        f"Cannot allow {entry!r}. Give a host name, an address or a network, with no scheme or "
                        "port: 'wiki.example.com' or '10.0.0.0/8'."
                    ) from None
                self._hosts.add(entry.lower().rstrip("."))

    def permits(self, host: str, address: str) -> bool:
        """Whether `host` may be reached at `address`. Odd spellings, such as 127.1, are refused."""
        try:
            parsed = ip_address(address)
        except ValueError:
            return False
        allowed = host.lower().rstrip(".") in self._hosts or any(parsed in network for network in self._networks)
        return allowed or is_public(parsed)
