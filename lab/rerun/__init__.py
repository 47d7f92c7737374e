"""Runs today's build of a tool against a run's recorded replies."""

from reheard.lab.rerun.run import Reran

__all__ = ["Reran"]
