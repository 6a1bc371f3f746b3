"""The threads that step environments and choose actions, and the episodes that they finish."""
