"""Customers' copies: their names, their noise, the ledger and sealing."""
