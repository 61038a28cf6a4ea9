import pytest

from corewarden.formats.dpdk import named_cpus


@pytest.mark.parametrize(
    ("words", "cpus"),
    [
        (["-l1,2"], "1-2"),
        (["testpmd", "-l", "2-4,8", "-n", "4", "--", "-i"], "2-4,8"),
        (["sh", "-c", "exec dpdk-testpmd -l '3,5' -n 4; true"], "3,5"),
        (["--lcores", "0@6,(1-2)@(8,9),3"], "3,6,8-9"),
        (["--lcores=1@4"], "4"),
        (["-c", "0xC"], "2-3"),
        (["-c", "f", "-n", "4"], "0-3"),
        (["-l", "debug"], ""),
        (["memcached", "-l", "127.0.0.1", "-c", "1024"], ""),
        (["-l", "8080"], ""),
        (["sh", "-c", "testpmd -l $(cat /sys/fs/cgroup/cpuset.cpus.effective)"], ""),
        (["--log-level-l", "3"], ""),
        (["-l", "4-2"], ""),
    ],
)
def test_the_cpus_that_arguments_name(words, cpus):
    assert str(named_cpus(words)) == cpus
