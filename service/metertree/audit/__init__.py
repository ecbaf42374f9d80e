"""A pass over the ledger for the bills to check, the bills to come, and the reasons behind each."""
