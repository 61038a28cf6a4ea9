"""How long to wait before trying again."""


def backoff(failures: int, first: float, longest: float) -> float:
    """The wait, which is `first` after one failure and doubles with each further one in a row."""
    # The cap on the exponent keeps the float from overflowing.
    return min(first * 2.0 ** min(failures - 1, 64), longest)
