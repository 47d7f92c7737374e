"""Errors that a user can act on. Each message names the cause and the next step."""


class ReheardError(Exception):
    """The command line prints one of these as a single line and exits with 2."""


class InputError(ReheardError):
    """An argument, or a file that the user brought, cannot be used."""


class TraceError(ReheardError):
    """A stored run cannot be read or written."""


class ParserError(ReheardError):
    """A user's parser cannot be loaded, or works on no reply at all."""


class SandboxError(ReheardError):
    """A workspace cannot be kept, restored or isolated."""


class ProviderError(ReheardError):
    """The model's provider refused a call of ours, or could not be reached."""


class ClusterError(ReheardError):
    """A cluster cannot be reached, or is not set up to do our jobs."""
