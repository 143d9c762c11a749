"""The archive on disk, and the exchange that keeps the candidates' copies alike."""
