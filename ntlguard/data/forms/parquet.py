"""Parquet files as the Hugging Face Hub stores images: a column of encoded files, and perhaps one of labels."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from ntlguard.core.errors import InputError, brief
from ntlguard.core.progress import note
from ntlguard.data.classes import canonical, listing
from ntlguard.data.dataset import NO_CLASSES
from ntlguard.data.forms.table import LABEL_HEADINGS
from ntlguard.data.forms.unpacked import require_within_limits, unpacked
from ntlguard.data.layout import Layout, layout_of_rows, role_in

_ROWS_AT_ONCE = 64


def parquet_files(folder: Path, origin: str) -> list[Path]:
    """Those of a data set that was downloaded from the Hub: of one configuration, and of the usual splits."""
    found = (sorted(folder.glob(f"{above}*.parquet")) for above in ("", "[!.]*/", "[!.]*/*/"))
    files = next(filter(None, found), [])
    roles = {file: role_in(file.stem) or role_in(file.parent.name if file.parent != folder else "") for file in files}
    if "train" in roles.values() and (others := [file for file in files if roles[file] is None]):
        unused = [str(file.relative_to(folder)) for file in others]
        note(f"Not using {listing(unused)} in {folder}: only the train, val and test splits are read.")
        files = [file for file in files if roles[file]]
    # A folder that is named for a split, or for a partition as in `part=1`, is no configuration.
    parents = (file.relative_to(folder).parts[:-1] for file in files)
    names = {"/".join(part for part in parts if not role_in(part) and "=" not in part) for parts in parents}
    if len(names) > 1:
        raise InputError(
            f"{origin}: it holds several configurations ({listing(sorted(name or '.' for name in names), 10)}).",
            "Give the folder of one of them.",
        )
    return files


def read_parquet(files: Sequence[Path], origin: str) -> tuple[Layout, Path]:
    """The layout, and the folder in the cache that holds its files."""
    import pyarrow.parquet

    with _reading(origin):
        tables = [pyarrow.parquet.ParquetFile(file) for file in files]
        size = sum(
            parquet.metadata.row_group(group).total_byte_size
            for parquet in tables
            for group in range(parquet.num_row_groups)
        )
        rows = sum(parquet.metadata.num_rows for parquet in tables)
        require_within_limits(size, rows, origin)
        if not rows:
            raise InputError(f"{origin}: it has no rows.", "Give a file that holds images.")
        columns = [_image_column(table.schema_arrow, origin) for table in tables]
        labelled = [_labels(table, origin) for table in tables]
        folder = unpacked(files, size, partial(_unpack, list(zip(files, tables, columns, strict=True)), origin))
    listed = (
        (role_in(file.stem) or role_in(file.parent.name if len(files) > 1 else "") or "train", label, str(place))
        for number, (file, (labels, _)) in enumerate(zip(files, labelled, strict=True))
        for label, place in zip(labels, _places(folder, number), strict=False)
    )
    return layout_of_rows(listed, str(files[0]), origin, max((order for _, order in labelled), key=len)), folder


@contextmanager
def _reading(origin: str) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(
            f"{origin}: not a Parquet file, or a damaged one ({brief(error)}).", "Copy it again."
        ) from error


def _places(folder: Path, number: int) -> Iterator[Path]:
    return (folder / f"file {number + 1}, row {row}" for row in count(1))


def _image_column(schema: Any, origin: str) -> str:
    from pyarrow import types

    for field in schema:
        kind = field.type
        kind = kind.field("bytes").type if types.is_struct(kind) and kind.get_field_index("bytes") >= 0 else kind
        if types.is_binary(kind) or types.is_large_binary(kind):
            return field.name
    raise InputError(
        f"{origin}: none of its columns ({listing(schema.names)}) holds image files.",
        "Give Parquet as the Hub stores images, or list their paths in a CSV file.",
    )


def _labels(table: Any, origin: str) -> tuple[list[str], list[str]]:
    """Each row's class, and all the classes in order if it says so."""
    schema, names = table.schema_arrow, dict[str, list[str]]()
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        names = {column: list(map(str, feature["names"])) for column, feature in features.items() if "names" in feature}
    headed = {canonical(name): name for name in schema.names}
    column = next((headed[heading] for heading in LABEL_HEADINGS if heading in headed), next(iter(names), None))
    if column is None or column not in schema.names:
        return [NO_CLASSES[0]] * table.metadata.num_rows, []
    cells = table.read([column])[column].to_pylist()
    if not all(cell is None or isinstance(cell, int | str) for cell in cells):
        raise InputError(f"{origin}: its column '{column}' is not one class per image.", "Give whole numbers or names.")
    order = names.get(column, [])
    known: dict[object, str] = {**dict(enumerate(order)), -1: NO_CLASSES[0], None: NO_CLASSES[0]}
    numbers = sorted({cell for cell in cells if isinstance(cell, int) and cell >= 0})
    return [known.get(cell, str(cell)) for cell in cells], order or list(map(str, numbers))


def _unpack(tables: Sequence[tuple[Path, Any, str]], origin: str, folder: Path) -> None:
    size = 0
    for number, (file, table, column) in enumerate(tables):
        for cell, place in zip(_cells(table, column, origin), _places(folder, number), strict=False):
            content = cell.get("bytes") if isinstance(cell, dict) else cell
            if content is None and cell and cell.get("path"):  # The datasets library may leave a file where it is.
                place.symlink_to(file.parent / cell["path"])
                continue
            size += len(content or b"")
            require_within_limits(size, 0, origin)  # A file that is repeated is stored once.
            place.write_bytes(content or b"")


def _cells(table: Any, column: str, origin: str) -> Iterator[Any]:
    with _reading(origin):
        for batch in table.iter_batches(_ROWS_AT_ONCE, columns=[column]):
            yield from batch[column].to_pylist()
