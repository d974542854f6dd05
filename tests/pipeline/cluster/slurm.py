"""A real Slurm on loopback, whose nodes are all this machine."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.commands import run, started, wait_for

PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])


def _free_ports(count):
    # All are held at once, or the system might name one twice.
    with ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def _configuration(home, nodes):
    host = socket.gethostname().partition(".")[0]
    controller, *ports = _free_ports(1 + len(nodes))
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": controller,
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "SlurmUser": "root",
        "AuthInfo": f"socket={home}/munge.sock",
        "StateSaveLocation": home / "state",
        "SlurmdSpoolDir": home / "spool-%n",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core_Memory",
        # A job whose start time has come would otherwise wait for up to a minute more.
        "SchedulerParameters": "sched_interval=1",
        # A node may claim more than it has.
        "SlurmdParameters": "config_overrides",
    }
    for daemon, name in (("Slurmctld", "controller"), ("Slurmd", "%n")):
        settings |= {f"{daemon}{kind}File": home / f"{name}.{kind}" for kind in ("Pid", "Log")}
    lines = [f"{key}={value}" for key, value in settings.items()]
    machine = f"NodeHostname={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000"
    for node, port in zip(nodes, ports, strict=True):
        lines.append(f"NodeName={node} {machine} Port={port}")
    return "\n".join([*lines, "PartitionName=main Nodes=ALL Default=YES", ""])


@contextmanager
def cluster(nodes=1):
    """Yields the environment in which Slurm's commands reach it.

    The nodes are node1, node2 and so on, each with 4 CPUs and 16,000 MB.
    """
    names = [f"node{number}" for number in range(1, nodes + 1)]
    if not all(shutil.which(name, path=PATH) for name in ("slurmctld", "slurmd", "munged")):
        pytest.skip("Slurm is not installed: it needs Debian's slurm-wlm and munge")
    if os.geteuid():
        pytest.skip("only root can start a Slurm of its own")
    # Not under pytest's folder: a socket's path must be short, and open to all for munge.
    with tempfile.TemporaryDirectory(prefix="slurm") as name, ExitStack() as daemons:
        home = Path(name)
        home.chmod(0o755)
        for folder in ("state", "bin", *(f"spool-{node}" for node in names)):
            (home / folder).mkdir()
        conf = home / "slurm.conf"
        conf.write_text(_configuration(home, names))
        # Snakemake's job step clears SLURM_CONF before it calls srun.
        srun = home / "bin/srun"
        srun.write_text(f'#!/bin/sh\nSLURM_CONF={conf} exec {shutil.which("srun")} "$@"\n')
        srun.chmod(0o755)
        env = os.environ | {"SLURM_CONF": str(conf), "PATH": f"{srun.parent}{os.pathsep}{PATH}"}

        def start(*command):
            daemons.enter_context(started(command, home, env=env, stdout=subprocess.DEVNULL))

        run(["mungekey", "--create", f"--keyfile={home}/key"], home, env=env)
        files = (f"--{kind}-file={home}/{kind}" for kind in ("key", "seed", "pid"))
        start("munged", "--foreground", f"--socket={home}/munge.sock", *files)
        wait_for((home / "munge.sock").exists, 30)
        start("slurmctld", "-D")
        for node in names:
            start("slurmd", "-D", "-N", node)
        # One line for each state that some node is in.
        ask = ["sinfo", "--noheader", "--format=%T"]
        wait_for(lambda: subprocess.run(ask, env=env, capture_output=True).stdout == b"idle\n", 60)
        try:
            yield env
        finally:
            run(["scancel", "--partition=main"], home, env=env)
            wait_for(lambda: not run(["squeue", "--noheader"], home, env=env), 90)
