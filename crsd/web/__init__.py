"""The console in the browser, and the HTTP API: one more client of the leader."""
