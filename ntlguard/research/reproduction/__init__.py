"""The papers' tables as data, and what runs them."""

from ntlguard.research.reproduction import colour, hntl, nci, nci_materials, nci_pacs, paper_recipe, resolution, sweeps
from ntlguard.research.reproduction.schema import Table

_PARTS = hntl, colour, paper_recipe, resolution, sweeps, nci, nci_pacs, nci_materials
_ALL = [table for part in _PARTS for table in part.TABLES]
_NUMBERED = sorted(
    (table for table in _ALL if table.name.startswith("table-")), key=lambda table: int(table.name.partition("-")[2])
)
TABLES: dict[str, Table] = {table.name: table for table in (*_NUMBERED, *_ALL)}
