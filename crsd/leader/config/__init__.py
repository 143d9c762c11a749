"""The settings of the whole cluster, which the ledger keeps above the candidates' files."""
