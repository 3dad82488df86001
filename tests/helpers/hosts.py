"""Two hosts on this machine, joined by a cable and by nothing else.

Each has its own network, name, process numbers and monotonic clock, and a `local` folder that the
other cannot see. Making them takes root.
"""

import os
import shlex
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from support import call

ADDRESSES = "10.77.0.1", "10.77.0.2"
CLOCK_SKEW_S = 0, 9_000_000


class Hosts:
    def __init__(self, folder):
        self.networks = [f"memscope-{os.getpid()}-{number}" for number in (0, 1)]
        self.local = folder / "local"
        self.disks = [folder / f"disk{number}" for number in (0, 1)]
        self.names = folder / "names"
        for path in self.local, *self.disks:
            path.mkdir()
        lines = [f"{address} host{number}\n" for number, address in enumerate(ADDRESSES)]
        self.names.write_text("127.0.0.1 localhost\n" + "".join(lines))

    def command(self, number, *words):
        """The command that runs `words` on that host, as its first process."""
        disk, local, names = map(
            shlex.quote, map(str, (self.disks[number], self.local, self.names))
        )
        script = (
            f"hostname host{number} && mount --bind {disk} {local} && "
            f'mount --bind {names} /etc/hosts && exec "$@"'
        )
        spaces = ["--uts", "--pid", "--mount-proc", "--time", "--monotonic", CLOCK_SKEW_S[number]]
        unshare = ["unshare", "--kill-child", *spaces]
        enter = ["ip", "netns", "exec", self.networks[number]]
        return [*enter, *unshare, "sh", "-c", script, "-", *words]


@contextmanager
def two_hosts(folder):
    probe = "unshare --net --time --fork ip link add type veth"
    if not shutil.which("ip") or subprocess.run(probe.split(), capture_output=True).returncode:
        pytest.skip("needs root, iproute2, and network and time namespaces")
    hosts = Hosts(folder)
    first, second = hosts.networks
    try:
        for network in hosts.networks:
            call(["ip", "netns", "add", network])
        call(f"ip -n {first} link add eth0 type veth peer name eth0 netns {second}".split())
        for network, address in zip(hosts.networks, ADDRESSES, strict=True):
            for words in f"addr add {address}/24 dev eth0", "link set eth0 up", "link set lo up":
                call(["ip", "-n", network, *words.split()])
        yield hosts
    finally:
        for network in hosts.networks:
            call(["ip", "netns", "delete", network], status=None)
