"""The identity for which a loop works: the local user, or a remote caller."""

from msgspec import Struct

DEFAULT_TENANT = "_default"


class Principal(Struct, frozen=True):
    tenant: str
    subject: str
    # False for the machine's own user and the dev token. A remote one inherits no grant.
    remote: bool = False


LOCAL_USER = Principal(DEFAULT_TENANT, "local")
