"""A module for each page. Each gathers answers from the leader, and hands them to its template."""
