"""What planning knows: the usage model, the history, the indexed cluster and trial assignments."""
