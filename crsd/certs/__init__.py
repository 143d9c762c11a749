"""The certificates and the access list of one cluster. The daemons never import `cryptography`, which is large."""
