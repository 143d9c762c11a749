"""What people type and read: figures, times, names and warnings."""
