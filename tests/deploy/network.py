"""Hosts, each a network namespace, on a switch that is in a namespace too. The machine's own network is untouched."""

import os
import shutil
import subprocess

from tests.support.commands import Background

IP = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")


def obstacle():
    """Why no network can be made here, if none can."""
    if os.geteuid() != 0:
        return "network namespaces need root"
    if not (IP and shutil.which("unshare") and shutil.which("nsenter")):
        return "network namespaces need ip, unshare and nsenter: apt-get install iproute2 util-linux"
    trial = f"{IP} link add switch type bridge && {IP} link add type veth"
    done = subprocess.run(["unshare", "--net", "sh", "-c", trial], capture_output=True, text=True)
    return f"this machine allows no network namespaces: {done.stderr.strip()}" if done.returncode else None


class Namespace:
    def __init__(self, *within):
        # It lasts until its input closes, so it cannot outlive the test.
        command = [*within, "unshare", "--net", "sh", "-c", "echo; read _"]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline(), "unshare failed"
        self.pid = self._holder.pid
        self.enter = ["nsenter", "--target", str(self.pid), "--net"]

    def ip(self, *commands):
        subprocess.run([*self.enter, IP, "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def close(self):
        self._holder.communicate()


class Network:
    def __init__(self, folder):
        self._folder, self._switch = folder, Namespace()
        self._switch.ip("link add switch type bridge", "link set switch up")
        self.hosts, self._processes = {}, []

    def add(self, name):
        """Plugs in a new host, and returns its address."""
        self.hosts[name] = host = Namespace(*self._switch.enter)
        address = f"192.0.2.{len(self.hosts)}"
        self._switch.ip(f"link add name {name} type veth peer name eth0 netns {host.pid}", f"link set dev {name} up")
        host.ip(f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up")
        self.heal(name)
        return address

    def start(self, name, *command, env=None):
        log = self._folder / f"{name}-{len(self._processes)}.log"
        self._processes.append(Background([*self.hosts[name].enter, *command], log, cwd=self._folder, env=env))
        return self._processes[-1]

    def cut(self, name):
        """Packets vanish and the link stays up, so neither side is told."""
        self._switch.ip(f"link set dev {name} nomaster")

    def heal(self, name):
        self._switch.ip(f"link set dev {name} master switch")

    def close(self):
        for process in self._processes:
            process.kill()
        for namespace in (*self.hosts.values(), self._switch):
            namespace.close()
