import os
import shutil
import subprocess
import sysconfig
import zipfile
from pathlib import Path

import pytest

from reheard.common import uv
from reheard.common.errors import InputError
from reheard.replay.parsers.pypi import environment_with


def write_wheel(name, version, files):
    Path("wheels").mkdir(exist_ok=True)
    about = f"{name}-{version}.dist-info"
    files[f"{about}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files[f"{about}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    with zipfile.ZipFile(f"wheels/{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in (files | {f"{about}/RECORD": ""}).items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100755 << 16
            wheel.writestr(entry, text)


@pytest.fixture
def only_pip(monkeypatch, tmp_path):
    """Hides uv, and makes the folder `wheels` the only index. Returns the hidden program."""
    hidden = shutil.which("uv")
    folders = [folder for folder in os.get_exec_path() if not Path(folder, "uv").exists()]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    for name in "PIP_FIND_LINKS", "UV_FIND_LINKS":
        monkeypatch.setenv(name, str(tmp_path / "wheels"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("UV_OFFLINE", "1")
    return hidden


@pytest.mark.slow
def test_a_user_with_only_pip_gets_a_release(only_pip, home):
    write_wheel("uv", "1.0", {"uv-1.0.data/scripts/uv": f'#!/bin/sh\nexec {only_pip} "$@"\n'})
    write_wheel("toy", "2.0", {"toy.py": "print('toy 2')"})
    python = environment_with("toy==2.0") / "bin/python"
    assert subprocess.check_output([python, "-c", "import toy"], text=True) == "toy 2\n"
    shutil.rmtree("wheels")  # it is installed only once
    assert uv.find_uv(home / "tools") == home / "tools/uv/bin/uv"


@pytest.mark.slow
def test_an_old_uv_is_passed_over_and_a_failed_install_says_what_to_do(only_pip, tmp_path):
    Path("uv").write_text("#!/bin/sh\necho uv 0.4.30")
    Path("uv").chmod(0o755)
    with pytest.raises(InputError, match=r"No matching distribution.*put uv on PATH"):
        environment_with("toy==2.0")
