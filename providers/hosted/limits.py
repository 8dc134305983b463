"""The check of the numbers that size an evaluator's batches and bound its waits."""

from evalnest.model import UsageError


def check_limits(batch_size: int, batch_wait: float, **seconds: float) -> None:
    if type(batch_size) is not int or batch_size < 1:
        raise UsageError(f"{batch_size=}; give a whole number from 1")
    if not isinstance(batch_wait, int | float) or not batch_wait >= 0:
        raise UsageError(f"{batch_wait=}; give seconds, 0 or more")
    for name, value in seconds.items():
        if not isinstance(value, int | float) or not value > 0:
            raise UsageError(f"{name}={value!r}; give seconds, above 0")
