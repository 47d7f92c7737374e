"""What `mitmdump -s` loads. mitmproxy puts its folder on `sys.path`, so that holds little else."""

import sys

try:
    from reheard.proxy.addon.hooks import Reheard
except ImportError as error:
    raise ImportError(
        f"reheard is not installed beside this mitmproxy ({sys.executable}); "
        "`reheard addon --help` says which mitmdump to run"
    ) from error

addons = [Reheard()]
