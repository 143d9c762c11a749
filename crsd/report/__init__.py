"""A report in words, in charts and as a page, for the command line and the console alike."""
