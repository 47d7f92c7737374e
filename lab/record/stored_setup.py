"""Prepares a run's setup for the store, where it must both hold no key and run again."""

from collections.abc import Mapping
from functools import cache

from msgspec import structs

from reheard.common.errors import SandboxError
from reheard.sandbox.dummies import DUMMY, UNNAMED_DUMMY, with_dummies
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.snapshots.git_store import GitStore
from reheard.traces.redaction.patterns import is_distinctive, is_secret_option, is_secret_variable
from reheard.traces.redaction.redactor import Redactor


def setup_with_dummies(
    setup: RunSetup, redactor: Redactor, variables: Mapping[str, str]
) -> RunSetup:
    """Returns the setup with dummies in its variables, its command and its grader.

    A value that the snapshot holds anyway stays, since the command may need it to match. The grader
    loses only the values of `variables`, whose dummies it will find in the sandbox.
    """
    dummies = {
        value: DUMMY + name for name, value in variables.items() if is_secret_variable(name, value)
    }

    @cache
    def is_in_snapshot(value: str) -> bool:
        return setup.start is not None and _holds(setup.start.tree, value)

    def replaced(text: str, *, unnamed: bool) -> str:
        data = text.encode(errors="surrogateescape")
        is_one_word = len(text.split()) == 1
        for start, end in reversed(redactor.find(data)):
            value = data[start:end].decode(errors="surrogateescape")
            dummy = dummies.get(value, UNNAMED_DUMMY if unnamed else None)
            is_sure = is_one_word or is_distinctive(value)
            if dummy and is_sure and not value.startswith(DUMMY) and not is_in_snapshot(value):
                data = data[:start] + dummy.encode() + data[end:]
        return data.decode(errors="surrogateescape")

    redactor.learn_command(setup.command)
    command = tuple(
        dummies.get(word, UNNAMED_DUMMY)
        if is_secret_option(before, word) and not word.startswith(DUMMY)
        else replaced(word, unnamed=True)
        for before, word in zip(["", *setup.command], setup.command, strict=False)
    )
    grader = setup.grader and structs.replace(
        setup.grader, command=replaced(setup.grader.command, unnamed=False)
    )
    return structs.replace(
        setup, command=command, grader=grader, variables=with_dummies(setup.variables, redactor)
    )


def _holds(tree: str, value: str) -> bool:
    """Whether a file of the tree has `value` in its path or its content."""
    store, wanted = GitStore(), value.encode(errors="surrogateescape")
    if wanted in store.git("ls-tree", "-r", "-z", "--name-only", tree):
        return True
    try:
        store.git("grep", "--quiet", "--fixed-strings", "-f", "-", tree, stdin=wanted)
    except SandboxError:  # its exit code is 1 where nothing matches
        return False
    return True
