from tests.support.stores import postgres, site  # noqa: F401
