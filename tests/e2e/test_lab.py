"""The lab itself."""

FLIP = """set -e; cd /sys/fs/cgroup; mkdir flip
systemd-run -q --collect --unit wakes sh -c 'for i in $(seq 6); do while sleep 0.001; do :; done & done; wait'
for i in $(seq 500); do echo 50000 >flip/cpu.max; echo max >flip/cpu.max; done
systemctl stop wakes; rmdir flip; echo $i"""


def test_the_guest_outlives_quotas_that_come_and_go(node):
    """Without the quota that the lab holds, it panics within about a hundred."""
    assert node.sh(FLIP).split() == ["500"]
