"""A rolling update: one node after another is drained, updated and refilled."""
