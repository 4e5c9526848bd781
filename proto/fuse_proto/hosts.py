"""Which hosts are this machine."""

import ipaddress


def is_loopback(host: str) -> bool:
    """Decides by the spelling alone, as anyone can point a name at 127.0.0.1."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
