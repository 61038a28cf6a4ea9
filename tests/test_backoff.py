from corewarden.backoff import backoff


def test_the_wait_doubles_up_to_the_longest():
    assert [backoff(failures, 5, 30) for failures in range(1, 6)] == [5, 10, 20, 30, 30]


def test_an_outage_of_months_does_not_overflow():
    assert backoff(10**7, 0.05, 1) == 1
