"""A disk to fill and networks to cut, none of them the machine's own. Needs root on Linux."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress

from tests.peers import HOST, Peer, Postgres, Redis, wait_until

UNSHARE = ["unshare", "--net", "--mount"]
HUB = "10.99.0.1"


def run(command, *prefix):
    subprocess.run([*prefix, *command.split()], check=True)


def possible():
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip", "nft")))
    return tools and subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0


def enter():
    """Starts this program again in namespaces that end with it. Returns whether it now runs in them."""
    if os.environ.get("FAULTS_ISOLATED"):
        run("ip link set lo up")
        run(f"ip address add {HUB}/32 dev lo")
        return True
    if possible():
        os.execvpe(
            "unshare", [*UNSHARE, sys.executable, *sys.orig_argv[1:]], os.environ | {"FAULTS_ISOLATED": "1"}
        )
    return False


@contextmanager
def small_disk(path, megabytes):
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", path], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


@contextmanager
def filled(path):
    assert path.is_mount()
    with (path / "filler").open("wb", buffering=0) as filler:
        with suppress(OSError):
            while True:
                filler.write(bytes(1 << 20))
        try:
            yield
        finally:
            (path / "filler").unlink()


class Host(Peer):
    """A network namespace with a cable to ours."""

    def __init__(self, number):
        self.number = number

    def start(self):
        self.holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        namespace = f"/proc/{self.holder.pid}/ns/net"
        wait_until(lambda: os.stat(namespace).st_ino != os.stat("/proc/self/ns/net").st_ino)  # noqa: PTH116
        self.prefix = ["nsenter", f"--net={namespace}"]
        cable, subnet = f"cable{self.number}", f"10.99.{self.number}"
        run(f"ip link add {cable} type veth peer name eth0 netns {self.holder.pid}")
        run(f"ip address add {subnet}.1/24 dev {cable}")
        run(f"ip link set {cable} up")
        for command in (
            f"address add {subnet}.2/24 dev eth0",
            "link set eth0 up",
            f"route add default via {subnet}.1",
        ):
            run(f"ip {command}", *self.prefix)

    def stop(self):
        self.holder.communicate()

    @contextmanager
    def cut_off(self):
        """Packets vanish in both directions. Neither end is told."""
        table = f"inet cut{self.number}"
        run(f"nft add table {table}")
        for hook, match in (("input", "iifname"), ("output", "oifname")):
            run(f"nft add chain {table} {hook} {{ type filter hook {hook} priority 0 ; }}")
            run(f"nft add rule {table} {hook} {match} cable{self.number} drop")
        try:
            yield
        finally:
            run(f"nft delete table {table}")


class SharedRedis(Redis):
    def command(self):
        program, _, _, *rest = super().command()
        return [program, "--bind", HOST, HUB, "--protected-mode", "no", *rest]


class SharedPostgres(Postgres):
    def command(self):
        with (self.directory / "data/pg_hba.conf").open("a") as rules:
            rules.write("host all all 10.99.0.0/16 trust\n")
        return [*super().command(), "-h", f"{HOST},{HUB}"]
