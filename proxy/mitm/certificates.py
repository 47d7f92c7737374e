"""Our certificate authority, and the bundles through which a tool and the proxy trust servers.

The authority is made once for each user and is never installed: only a recorded tool is told of it.
"""

import hashlib
import ssl
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

import certifi

from reheard.common.files import locked, write_atomic
from reheard.traces.store.find import private_folder

# These replace a client's own roots, so each must carry them as well as ours.
_REPLACING = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "CODEX_CA_CERTIFICATE",
)
_ADDING = ("NODE_EXTRA_CA_CERTS",)
BUNDLE_VARIABLES = (*_REPLACING, *_ADDING)


class Trust:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.folder = private_folder("ca")
        self._environment = environment
        self._certificate = self.folder / "mitmproxy-ca-cert.pem"
        with locked(self.folder / "lock"):  # or two first starts would each make their own
            if not self._certificate.exists():
                from mitmproxy.certs import CertStore
                from mitmproxy.options import CONF_BASENAME, KEY_SIZE

                CertStore.create_store(self.folder, CONF_BASENAME, KEY_SIZE, "reheard", "reheard")

    def for_upstream(self) -> str:
        """Returns a bundle of what the tool would have trusted without us."""
        given = map(self._environment.get, BUNDLE_VARIABLES)
        return self._bundle([*self._roots(), *filter(None, given)])

    def for_tool(self) -> dict[str, str]:
        """Returns variables that add our authority to what the tool trusts."""
        bundles, roots = {}, self._roots()
        bundle = cache(self._bundle)  # most are the same, and each is read and hashed
        for name in BUNDLE_VARIABLES:
            usual = roots if name in _REPLACING else []
            own = [self._environment[name]] if self._environment.get(name) else usual
            bundles[name] = bundle((*own, str(self._certificate)))
        return bundles

    def _roots(self) -> list[str]:
        if given := self._environment.get("SSL_CERT_FILE"):
            return [given]
        return [ssl.get_default_verify_paths().cafile or certifi.where(), certifi.where()]

    def _bundle(self, paths: Iterable[str]) -> str:
        files = [Path(path) for path in dict.fromkeys(paths)]
        content = b"\n".join(file.read_bytes() for file in files if file.is_file())
        bundle = self.folder / f"bundle-{hashlib.sha256(content).hexdigest()[:16]}.pem"
        if not bundle.exists():
            write_atomic(bundle, content)
        return str(bundle)
