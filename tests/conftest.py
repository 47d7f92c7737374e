import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import trustme
from browser import chromium
from hypothesis import HealthCheck, settings
from provider import Provider
from support import PROJECT

from reheard.proxy.mitm.certificates import Trust
from reheard.traces.importers.sessions.formats import SESSION_FORMATS

# What installers and git need of the real home. No agent tool keeps logs in these.
SHARED_WITH_HOME = (
    ".gitconfig .npmrc .pip .config/pip .config/uv .config/go .cache .pyenv .local/share/uv"
)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Gives every test, fixture and child process a home in which `import` can find no log."""
    folder = TemporaryDirectory(prefix="home-")
    config.add_cleanup(folder.cleanup)
    for name in SHARED_WITH_HOME.split():
        if (real := Path.home() / name).exists():
            Path(folder.name, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder.name, name).symlink_to(real.resolve())
    moving = [name for format in SESSION_FORMATS.values() for name in format.variables]
    for name in *moving, "USERPROFILE", "REHEARD_PRICES":
        os.environ.pop(name, None)
    os.environ["HOME"] = folder.name


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("REHEARD_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure here: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def authority_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REHEARD_HOME", str(tmp_path_factory.mktemp("authority")))
        return Trust({}).folder


@pytest.fixture(autouse=True)
def home(tmp_path_factory, tmp_path, monkeypatch, authority_folder):
    """Each test has a store and a working folder of its own, and none of the developer's keys."""
    folder = tmp_path_factory.mktemp("store")
    shutil.copytree(authority_folder, folder / "ca")
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_API_KEY", "_BASE_URL", "_API_BASE", "_TOKEN")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("REHEARD_HOME", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(PROJECT / ".tools/cache"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    return folder


@pytest.fixture
def provider():
    with Provider() as server:
        yield server


@pytest.fixture
def tls_provider(tmp_path, monkeypatch):
    """Behind an authority that the user trusts."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "users-ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "users-ca.pem"))
    with Provider(authority.issue_cert("localhost", "127.0.0.1")) as server:
        yield server


@pytest.fixture(scope="session")
def corpus():
    folder = os.environ.get("REHEARD_CORPUS")
    if not folder or not Path(folder, "wire").is_dir():
        pytest.skip("set REHEARD_CORPUS to the public recordings; see docs/development.md")
    return Path(folder)


@pytest.fixture
def bubblewrap():
    if not shutil.which("bwrap"):
        pytest.skip("install bubblewrap")


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started
