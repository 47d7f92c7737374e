"""The types that a run stores."""
