"""The commands: each parses its options, calls the work and hands the result to a view."""
