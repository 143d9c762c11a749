"""The settings that `crsd config set` changes for the whole cluster, above the files."""
