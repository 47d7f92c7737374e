"""Two real SWE-bench tasks, built from released sdists in place of a clone of GitHub.

Sphinx 4.5.0 and Django 3.0a1 have the bugs of these instances, and their patches apply. The
tasks and their environments are cached under .tools. Django's Python 3.6 needs micromamba.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from support import PROJECT, commit_all, needs, reheard

from reheard.common.files import locked

CACHE = PROJECT / ".tools" / "cache"
"""For XDG_CACHE_HOME: the environments and the swebench package are kept here."""
RELEASES = {"sphinx-doc__sphinx-10323": "Sphinx==4.5.0", "django__django-12143": "Django==3.0a1"}

_FOLDER = PROJECT / ".tools" / "sdists"


def sdist_tasks(corpus):
    """Returns a folder of the two tasks, named by their instance ids."""
    needs("bwrap", "bubblewrap")
    needs("micromamba", "micromamba")
    generator = [Path(__file__), *sorted((PROJECT / "sandbox/tasks").glob("*.py"))]
    version = hashlib.sha256(b"".join(file.read_bytes() for file in generator)).hexdigest()
    tasks = _FOLDER / f"tasks-{version[:12]}"
    _FOLDER.mkdir(parents=True, exist_ok=True)
    with locked(_FOLDER / "lock"):
        if not tasks.exists():
            _generate(Path(corpus), tasks)
    return tasks


def _generate(corpus, tasks):
    lines = (corpus / "runs/swe-bench-instances.jsonl").read_text().splitlines()
    instances = [it for it in map(json.loads, lines) if it["instance_id"] in RELEASES]
    if len(instances) < len(RELEASES):
        pytest.fail(f"{corpus} lacks one of {', '.join(RELEASES)}")
    options = []
    for instance in instances:
        repository, instance["base_commit"] = _repository(RELEASES[instance["instance_id"]])
        if instance["repo"] == "sphinx-doc/sphinx":
            instance["version"] = "4.4"  # its pins fit this release; those of 5.0 are too new
        options += ["--repo", f"{instance['repo']}={repository}"]
    file = _FOLDER / "instances.json"
    file.write_text(json.dumps(instances))
    variables = os.environ | {"XDG_CACHE_HOME": str(CACHE)}
    reheard("tasks", file, "--out", tasks, "--no-image", *options, env=variables)


def _repository(release):
    """Returns a git repository that holds the sdist, and its one commit."""
    folder = _FOLDER / release.replace("==", "-")
    commit = folder.with_name(f"{folder.name}.commit")
    if not commit.exists():
        shutil.rmtree(folder, ignore_errors=True)
        with tarfile.open(_download(release)) as archive:
            archive.extractall(_FOLDER, filter="data")
        # An sdist leaves out the project's .gitignore.
        (folder / ".gitignore").write_text("*.egg-info\n*.pyc\n__pycache__\n.tox\n")
        commit.write_text(commit_all(folder))
    return folder, commit.read_text()


def _download(release):
    pip = _FOLDER / "pip"
    if not (pip / "bin/pip").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", pip], check=True)
    name = release.partition("=")[0]
    options = "--quiet", "--no-deps", f"--no-binary={name}", "--dest", _FOLDER
    subprocess.run([pip / "bin/pip", "download", *options, release], check=True)
    return _FOLDER / f"{release.replace('==', '-')}.tar.gz"


if __name__ == "__main__":
    print(sdist_tasks(os.environ["REHEARD_CORPUS"]))
