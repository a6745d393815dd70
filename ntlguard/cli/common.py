"""Output that the commands share."""

from collections.abc import Iterator, Sequence


def row(label: str, text: object) -> str:
    return f"  {label:<12}{text}"


def table(headings: Sequence[str], rows: Sequence[tuple[str, Sequence[float]]]) -> Iterator[str]:
    """Named rows of percentages. The name comes last, since it may be a long path."""
    yield "".join(f"{heading:>11}" for heading in headings)
    for name, shares in rows:
        yield "".join(f"{share:11.2%}" for share in shares) + f"   {name}"
