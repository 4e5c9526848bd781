"""Settings for property tests that use real parts, and so are slow and share fixtures."""

from hypothesis import HealthCheck, settings


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
