"""A private Slurm cluster on loopback. Its nodes are daemons on this one machine."""

import getpass
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests import support
from tests.servers import wait_until

SETTINGS = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/controller.pid
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PartitionName=all Nodes=ALL Default=YES
"""


@contextmanager
def daemon(log, name, *arguments, env=None):
    process = subprocess.Popen([support.program(name), *arguments], stdout=log, stderr=log, env=env)
    try:
        yield
    finally:
        process.terminate()
        process.wait()


@contextmanager
def cluster(folder, nodes):
    """Gives the environment in which Slurm's commands reach it."""
    host = socket.gethostname().partition(".")[0]
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("Slurm listens at the address of the host's name, and that isn't loopback")
    folder.mkdir()
    settings = SETTINGS.format(host=host, port=support.free_port(), user=getpass.getuser(), folder=folder)
    for node in nodes:
        settings += f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={support.free_port()}\n"
    (folder / "slurm.conf").write_text(settings)
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
    files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    munge = [f"--{option}={folder}/munge.{ending}" for option, ending in files.items()]

    def idle_nodes():
        command = [support.program("sinfo"), "--noheader", "--Node", "--responding", "--states=idle", "--format=%N"]
        return subprocess.run(command, env=env, capture_output=True, text=True).stdout.split()

    with ExitStack() as stack:
        log = stack.enter_context((folder / "daemons.log").open("w"))
        # Without --force, munged refuses a socket in a folder that other users can't enter.
        stack.enter_context(daemon(log, "munged", "--foreground", "--force", *munge))
        wait_until((folder / "munge.socket").exists)
        stack.enter_context(daemon(log, "slurmctld", "-D", env=env))
        for node in nodes:
            stack.enter_context(daemon(log, "slurmd", "-D", "-N", node, env=env))
        wait_until(lambda: idle_nodes() == nodes)
        try:
            yield env
        finally:
            subprocess.run([support.program("scancel"), "--me"], env=env)
