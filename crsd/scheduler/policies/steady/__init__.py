"""The default policy: move a guest only if that is expected to repay the price of a migration."""
