"""Other stream processors, each adding up kWh by account, month and band."""
