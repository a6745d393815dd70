"""Who gets a copy. A name is any one line of text, and never a path."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.core.limits import MAX_ANSWERS_BYTES, MAX_CUSTOMERS
from ntlguard.core.tables import Row, TableForm
from ntlguard.delivery.sealing import SECRET_KEY, read_recipient

MAX_NAME_LENGTH = 200
_LONGEST_STEM = 40
# Persian and Indic spelling needs them.
_JOINERS = dict.fromkeys(map(ord, "\u200c\u200d"))
_PLAIN = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9]+( [a-z0-9]+)*", re.IGNORECASE | re.ASCII)
_COLUMNS = "Give a CSV file with the column 'name', and perhaps 'recipient'."
_FORM = TableForm(
    kind="list of customers",
    most_bytes=MAX_ANSWERS_BYTES,
    most_lines=10 * MAX_CUSTOMERS,
    remedy="Split the list.",
    exact=True,
)
# What a spreadsheet or a database writes where a name should be: a sum, a failed look-up, or the headings again.
_NO_NAME = re.compile(
    r"(?i:(grand |sub-? ?)?(totals?|totale|totaal|summe|gesamt|sum|count)\W*(\d[\d,. ]*(\w+\)?)?)?|n/a|name)"
    r"|#(N/A|NV|[A-Z]+(/0)?[!?])|NULL|NaN|nan|None|\(blank\)|\(\d+ rows?( affected)?\)"
)
_NO_CUSTOMER = "Delete that line. If it is a customer, issue their copy with --to."


@dataclass(frozen=True)
class Customer:
    name: str
    """As the ledger spells it. The noise is drawn from it."""
    recipient: str | None = None
    origin: str = field(default="--to", compare=False)

    @classmethod
    def of(cls, name: str, recipient: str | None, origin: str, origin_of_recipient: str) -> "Customer":
        name = " ".join(unicodedata.normalize("NFC", name).split())
        problems = {
            "is empty, or has no letter or digit": not any(map(str.isalnum, name)),
            "is too long": len(name) > MAX_NAME_LENGTH,
            "holds an invisible character": not name.translate(_JOINERS).isprintable(),
        }
        for problem in filter(problems.get, problems):
            raise InputError(f"{origin}: the name {problem}.", f"Give one line of up to {MAX_NAME_LENGTH} characters.")
        if SECRET_KEY in name.upper():
            raise InputError(f"{origin}: this is a secret key, and no name.", "Give the customer's name.")
        return cls(name, None if recipient is None else read_recipient(recipient, origin_of_recipient), origin)

    @property
    def stem(self) -> str:
        """Safe on any file system, and the same whoever else is on the list."""
        if _PLAIN.fullmatch(self.name) and len(self.name) <= _LONGEST_STEM:
            return self.name.lower().replace(" ", "-")
        letters = unicodedata.normalize("NFKD", self.name.casefold()).encode("ascii", "ignore").decode().lower()
        words = "-".join(re.findall("[a-z0-9]+", letters))[:_LONGEST_STEM] or "customer"
        return f"{words}_{hashlib.sha256(self.name.encode()).hexdigest()[:12]}"


def likeness(name: str) -> str:
    """The same for names that differ only in case or spacing."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().translate(_JOINERS).split())


def require_distinct(customers: Sequence[Customer], known: Iterable[str]) -> None:
    """Two customers who shared a copy would be blamed for each other, and one with two names for a conspiracy."""
    spellings, listed = {likeness(name): name for name in known}, dict[str, Customer]()
    for customer in customers:
        alike = likeness(customer.name)
        if (first := listed.setdefault(alike, customer)) is not customer:
            raise InputError(
                f"{customer.origin}: '{customer.name}' repeats '{first.name}' ({first.origin}), apart from any case "
                "or spacing.",
                "List each customer once, under a name that tells them apart.",
            )
        if spellings.setdefault(alike, customer.name) != customer.name:
            raise InputError(
                f"{customer.origin}: the ledger has '{spellings[alike]}', which differs from '{customer.name}' only in "
                "case or spacing.",
                "For the same customer, use that spelling. For another, use a name that tells them apart.",
            )
    if len(spellings) > MAX_CUSTOMERS:
        raise InputError(
            f"{customers[-1].origin}: one ledger holds at most {MAX_CUSTOMERS:,} customers.",
            "Mark the original again under another --out, and issue from that.",
        )


def read_customers(path: Path) -> list[Customer]:
    headings, rows = _FORM.read_below(path, "name")
    titles = [cell.casefold() for cell in headings.cells]
    if titles.count("name") != 1 or titles.count("recipient") > 1:
        raise InputError(f"{path}: it needs one column that is headed 'name', and at most one 'recipient'.", _COLUMNS)
    if not rows:
        raise InputError(f"{path}: it lists no customer.", _COLUMNS)
    sealing = titles.index("recipient") if "recipient" in titles else None

    def customer(row: Row) -> Customer:
        origin = f"{path}, line {row.line}"
        if any(row.cells[len(titles) :]):
            raise InputError(f"{origin}: it has more cells than there are headings.", "Put quotes around the name.")
        if "\n" in (name := row[titles.index("name")]) or "\r" in name:
            raise InputError(f"{origin}: its name runs over several lines.", "Close the quote, or remove the break.")
        if _NO_NAME.fullmatch(name):
            raise InputError(
                f"{origin}: '{name[:40]}' is a total, a heading or an error, and no customer.", _NO_CUSTOMER
            )
        recipient = None if sealing is None else row[sealing] or None
        # Under a misspelt heading, the copy would go out unsealed.
        if recipient is None and any(re.match(r"age1\w{50}|ssh-(rsa|ed25519) ", cell) for cell in row.cells):
            raise InputError(f"{origin}: it has a public key outside the column 'recipient'.", _COLUMNS)
        return Customer.of(name, recipient, origin, origin)

    if footer := _footer(rows, len(titles) - 1 - (sealing is not None)):
        raise InputError(f"{path}, line {footer.line}: this looks like a note below the list.", _NO_CUSTOMER)
    return list(map(customer, rows))


def _footer(rows: Sequence[Row], other_columns: int) -> Row | None:
    """The first of the last rows that have one cell, if they are set apart from rows that all have more."""
    filled = [sum(map(bool, row.cells)) for row in rows]
    first = filled.index(1) if 1 in filled else 0
    if not first or max(filled[first:]) > 1:
        return None
    is_apart = rows[first].line > rows[first - 1].line + 1
    return rows[first] if is_apart or (other_columns and len(rows[first].cells) == 1) else None
