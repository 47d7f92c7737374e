"""Where actions are run and work is graded."""
