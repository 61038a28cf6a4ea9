"""How long to wait before trying again."""


def backoff(failures: int, first: float, longest: float) -> float:
    """`first` after one failure, doubling with each further one in a row."""
    return min(first * 2.0 ** min(failures - 1, 64), longest)  # a float's exponent can overflow
