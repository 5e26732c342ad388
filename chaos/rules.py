"""All the rules that a record must keep."""

from . import (
    check,
    check_batches,
    check_checkpoints,
    check_composition,
    check_jobs,
    check_repairs,
    check_webhooks,
    history,
)

RULES = [
    *check.RULES,
    *check_repairs.RULES,
    *check_composition.RULES,
    *check_webhooks.RULES,
    *check_checkpoints.RULES,
    *check_jobs.RULES,
    *check_batches.RULES,
    *history.RULES,
]
