"""The gate that every move passes, its checks, and what each kind of work may override."""
