"""The papers' tables as data, and what runs them."""

from ntlguard.reproduction import hntl, nci, sweeps
from ntlguard.reproduction.schema import Table

TABLES: dict[str, Table] = {table.name: table for paper in (hntl, sweeps, nci) for table in paper.TABLES}
