"""Fixtures for tests that start containers. No registry is used: images are made from files."""

import re
import shutil
import subprocess
import tarfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest


def _podman(*words):
    return subprocess.run(["podman", *words], capture_output=True, text=True, timeout=120)


def _last_line(done):
    return done.stderr.strip().rpartition("\n")[2]


@contextmanager
def imported(archive):
    """Yields the name of an image made from a tar file, and removes it afterwards."""
    name = f"localhost/reheard-test-{uuid.uuid4().hex[:12]}"
    changes = ["--change=ENV PATH=/usr/local/bin:/usr/bin:/bin", f"--change=LABEL name={name}"]
    done = _podman("import", "--quiet", *changes, archive, name)
    if done.returncode:
        pytest.skip(f"Podman cannot import an image here ({_last_line(done)})")
    try:
        yield name
    finally:
        _podman("rmi", "--force", name)


def add_busybox(archive):
    """Adds BusyBox and its commands to an open tar file."""
    busybox = Path(shutil.which("busybox")).resolve()
    archive.add(busybox, "bin/busybox")
    for name in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
        link = tarfile.TarInfo(f"bin/{name}")
        link.type, link.linkname = tarfile.SYMTYPE, "busybox"
        archive.addfile(link)


def add_program(archive, program, folders=()):
    """Adds a program of the host, its shared libraries and some folders, each at its own path."""
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", program], text=True))
    for file in program, *libraries:
        if file.lstrip("/") not in archive.getnames():
            archive.add(Path(file).resolve(), file)
    for folder in folders:
        archive.add(folder)


@pytest.fixture(scope="session")
def podman(tmp_path_factory):
    """The name of a BusyBox image that Podman has been seen to start. Skips if it cannot."""
    for program, package in ("podman", "podman"), ("busybox", "busybox-static"):
        if not shutil.which(program):
            pytest.skip(f"install {package}")
    file = tmp_path_factory.mktemp("image") / "busybox.tar"
    with tarfile.open(file, "w") as archive:
        add_busybox(archive)
    with imported(file) as name:
        done = _podman("run", "--rm", "--network=none", name, "true")
        if done.returncode:
            pytest.skip(
                f"Podman cannot start a container here ({_last_line(done)}); inside a container "
                "or a small virtual machine, try CONTAINERS_CONF=$PWD/.ci/containers.conf"
            )
        yield name
