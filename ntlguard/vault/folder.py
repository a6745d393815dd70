"""The private folder beside a model. Whatever proves a release is only ever added to it."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from ntlguard.core.content import FileContent, Piece
from ntlguard.core.errors import InputError
from ntlguard.core.files import (
    read_small,
    read_start,
    require_own_folder,
    staged_file,
    sweep,
    write_atomic,
    write_together,
    writing,
)
from ntlguard.core.gitignore import keep_out_of_git
from ntlguard.core.progress import note
from ntlguard.formats import model_suffixes
from ntlguard.vault.keys.claim import Claim, claim_bytes, read_claim, token_beside
from ntlguard.vault.keys.key import Key, is_piped, read_key
from ntlguard.vault.keys.leaks import require_no_key
from ntlguard.vault.record import RunRecord

_RESTORE = "Restore it from your backup. If it is of no model that you still need, move it away."


@dataclass(frozen=True)
class StoredClaim:
    claim: Claim
    vault: "Vault"
    file: Path
    """Its copy in the vault."""

    @property
    def handed_out(self) -> Path:
        """The file to show: one with a timestamp if there is one, and the public one before the vault's."""
        files = [self.vault.claim] if self.vault.public_claim() == self.claim else []
        return max([*files, self.file], key=lambda file: token_beside(file).is_file())


@dataclass(frozen=True)
class _Inside:
    """A fixed place in the private folder."""

    name: str

    def __get__(self, vault: "Vault", _: object = None) -> Path:
        return vault.private / self.name


@dataclass(frozen=True)
class Vault:
    """A model's private folder, and the public files beside that."""

    model: Path
    moved_to: Path | None = None
    """The private folder, where it no longer has its model's name."""

    key = _Inside("key.json")
    run = _Inside("run.json")
    report = _Inside("report.html")
    reports = _Inside("reports")
    answers = _Inside("answers")
    diagnostics = _Inside("diagnostics")
    issued = _Inside("claims/issued")
    """It exists once a copy was issued, so that a lost ledger is not taken for an empty one."""
    ledger = _Inside("ledger.jsonl")
    stage1 = _Inside("checkpoints/stage1.safetensors")
    checkpoint = _Inside("checkpoints/resume.safetensors")
    earlier_checkpoint = _Inside("checkpoints/resume-earlier.safetensors")

    @classmethod
    def find(cls, *models: Path | None, key: Path | None = None, claim: Path | None = None) -> list["Vault"]:
        """Every vault that may know these files: their own, those beside them, and those in the working folder.

        `key` may be a file or a vault's folder. Its vault comes first.
        """
        own = [cls(model) for model in models if model] + ([cls.of_claim(claim)] if claim else [])
        folders = [vault.private.parent for vault in own]
        if key and not is_piped(key):
            own.insert(0, first := cls.of_private(key if key.is_dir() else key.parent))
            folders.insert(0, first.private.parent if _is_vault(first.private) else first.private)
        beside = (cls.of_private(path) for folder in (*folders, Path()) for path in sorted(folder.glob("*.private")))
        return _each_once(vault for outer in (*own, *beside) for vault in (outer, outer.inner))

    @classmethod
    def under(cls, folder: Path) -> list["Vault"]:
        """Every vault in this folder, at any depth, and the folder itself if it is one."""
        found = []
        for parent, folders, _ in os.walk(folder):
            folders[:] = sorted(name for name in folders if not name.startswith(".") or name.endswith(".private"))
            links = (Path(parent, name) for name in folders if os.path.islink(Path(parent, name)))
            found += [cls.of_private(path) for path in (Path(parent), *links) if _is_vault(path)]
        return _each_once(found)

    @classmethod
    def of_key(cls, key: Path) -> "Vault":
        """For a suspect that is no file, and so has no private folder of its own."""
        return cls.of_private(key.parent)

    @classmethod
    def of_private(cls, private: Path) -> "Vault":
        private = private.resolve() if private.name in ("", "..") and _is_vault(private) else private
        return cls(private.parent / f"{private.name.removesuffix('.private')}.safetensors", private)

    @classmethod
    def of_claim(cls, claim: Path) -> "Vault":
        return cls(claim.parent / f"{claim.name.removesuffix('.claim.json')}.safetensors")

    def _beside(self, ending: str) -> Path:
        is_file = self.model.suffix in model_suffixes()
        return self.model.parent / ((self.model.stem if is_file else self.model.name) + ending)

    @property
    def weights(self) -> Path:
        """Of a trained model. A name without a suffix is a folder's."""
        return self.model if self.model.suffix else self.model / "model.safetensors"

    @property
    def claim(self) -> Path:
        return self._beside(".claim.json")

    @property
    def private(self) -> Path:
        return self.moved_to or self._beside(".private")

    @property
    def inner(self) -> "Vault":
        """Where `issue` marks a model that was trained without the noise, such as a locked one."""
        return Vault(self.private / "marked.safetensors")

    def reference(self, salt: str) -> Path:
        return self.private / f"reference-{salt[:16]}.safetensors"

    def require_folder(self, targets: Sequence[Path]) -> None:
        """For a model that is written as a folder. Its claim and private folder are named after it."""
        if self.model.name in ("", ".."):
            raise InputError(f"--out {self.model}: the model is written as a new folder.", "Give that a name.")
        require_own_folder(self.model, targets)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the private folder, and keep other runs off this output."""
        if os.path.lexists(self.private) and not self.private.is_dir():
            raise InputError(f"--out {self.model}: the file {self.private} is in the way.", "Move it, or change --out.")
        lock = FileLock(self.private / ".lock", timeout=0)
        if not _enclosing(self.private):
            keep_out_of_git(self.private)
        with writing(self.private):
            self.private.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                self.private.chmod(0o700)
            except OSError as error:  # Memory sticks and shared drives have no modes.
                note(f"Warning: other users may be able to read {self.private} (chmod: {error.strerror}).")
            try:
                lock.acquire()
            except Timeout:
                raise InputError(
                    f"--out {self.model}: another run is writing this model.", "Wait for it, or choose another name."
                ) from None
        try:
            for folder in filter(Path.is_dir, (self.private, self.model)):
                sweep(folder)
            write_atomic(self.private / ".gitignore", b"*\n", private=True)
            yield
        finally:
            lock.release()

    def claims(self, key: Key | None = None) -> list[StoredClaim]:
        """The newest first, and with `key` only those that it opens. One that cannot be read is an error."""
        files = sorted((self.private / "claims").glob("[!.]*.json"), key=os.path.getmtime, reverse=True)
        found = (StoredClaim(read_claim(file, _RESTORE), self, file) for file in files)
        return [stored for stored in found if key is None or stored.claim.is_opened_by(key)]

    def public_claim(self) -> Claim | None:
        with suppress(InputError):  # The vault has its own copy.
            return read_claim(self.claim)
        return None

    def store_reference(self, salt: str, reference: Iterable[Piece]) -> None:
        if not self.reference(salt).exists():
            write_atomic(self.reference(salt), reference, private=True, replace=False)

    def store(self, claim: Claim) -> Path:
        """Keep a claim for ever, after its reference, since a copy of an earlier model may still turn up."""
        if kept := next((stored for stored in self.claims() if stored.claim == claim), None):
            return kept.file
        path = self.private / "claims" / f"{claim.tensor_digest}.json"
        path = path.with_stem(f"{path.stem}-{claim.commitment[:16]}") if path.exists() else path
        write_atomic(path, claim_bytes(claim), replace=False)
        return path

    @contextmanager
    def staged(self, files: Mapping[Path, FileContent]) -> Iterator[dict[Path, Path]]:
        """Search a model's files for keys, and write them into the private folder, where they wait for `publish`."""
        require_no_key(files, keys_of(Vault.find(self.model)))
        with ExitStack() as stack:
            yield {
                path: stack.enter_context(staged_file(path, content, private=False, stage=self.private))
                for path, content in files.items()
            }

    def publish(
        self, files: Mapping[Path, Path], claim: Claim | None, private: Mapping[Path, bytes] | None = None
    ) -> None:
        """Put a staged model and its claim in place. The earlier claim and its timestamp go into the vault."""
        earlier, token, dated = self.public_claim(), token_beside(self.claim), None
        kept = token_beside(self.store(earlier)) if earlier else None
        if kept and earlier != claim and token.is_file():
            dated = read_small(token, "timestamp")
            if kept.exists() and read_small(kept, "timestamp") != dated:
                kept = kept.with_stem(f"{kept.stem}-{hashlib.sha256(dated).hexdigest()[:16]}")
            if not kept.exists():
                write_atomic(kept, dated, replace=False)
        public: dict[Path, FileContent | Path] = {**files, **({self.claim: claim_bytes(claim)} if claim else {})}
        outdated = [*[token] * bool(dated), *[self.claim] * (claim is None)]
        write_together(public, private or {}, stage=self.private, outdated=outdated)
        if dated:
            note(f"The earlier claim's timestamp is now {kept}. The new claim needs one of its own.")

    def record(self) -> RunRecord | None:
        """The last run's record, or None if there was no run. One that cannot be read is an error."""
        return RunRecord.read(self.run, _RESTORE) if os.path.lexists(self.run) else None

    def record_for(self, model: Path, digest: str) -> RunRecord | None:
        """The record of the run that made this very model, even if a later run has replaced it."""
        record = self.record()
        # The earliest records have no digest, so they speak only for the model beside them.
        is_beside = self.private.resolve() == Vault(model).private.resolve()
        if record and (record.tensor_digest == digest or (record.tensor_digest is None and is_beside)):
            return record
        earlier = self._earlier(digest) / self.run.name
        return RunRecord.read(earlier, _RESTORE) if os.path.lexists(earlier) else None

    def set_run_aside(self, digest: str) -> None:
        """Keep what the last run left, before the run that made the model with this digest takes its place."""
        if (record := self.record()) and record.tensor_digest != digest:
            folder = self._earlier(record.tensor_digest or hashlib.sha256(record.finished.encode()).hexdigest())
            for file in (self.stage1, self.report, self.run):
                if file.is_file() and not (folder / self.run.name).exists():
                    write_atomic(folder / file.name, read_start(file, file.stat().st_size, "file"), private=True)

    def _earlier(self, digest: str) -> Path:
        return self.private / "earlier" / digest[:16]


def claims_of(key: Key, vaults: Iterable[Vault]) -> list[StoredClaim]:
    """Every claim that this key opens, once. A key may serve several models."""
    found: dict[str, StoredClaim] = {}
    for vault in vaults:
        for stored in vault.claims(key):
            found.setdefault(stored.claim.commitment, stored)
    return list(found.values())


def keys_of(vaults: Iterable[Vault]) -> list[Key]:
    """Those that can be read."""
    found = []
    for vault in vaults:
        with suppress(InputError):
            found.append(read_key(vault.key))
    return found


def nearest_record(key: Path | None, model: Vault | None) -> RunRecord | None:
    """The record beside the key, or else the model's."""
    return (Vault.of_key(key).record() if key and not is_piped(key) else None) or (model.record() if model else None)


def recorded_source(record: RunRecord | None) -> str:
    """The training data that a record names."""
    if record is None:
        raise InputError(
            "--data: not given, and there is no run.json beside the key or the model.",
            "Give images of the model's domain with --data.",
        )
    return record.data["source"].name


def existing_vault(key: Path | None, model: Vault | None) -> Vault | None:
    """The private folder that holds the key, or else the model's."""
    if key and not is_piped(key) and _is_vault(key.parent):
        return Vault.of_key(key)
    return model if model and model.private.is_dir() else None


def require_not_kept(files: Iterable[Path], flag: str = "--out") -> None:
    """Even --force replaces nothing in a vault."""
    for file in files:
        if os.path.lexists(file) and (private := _enclosing(file)):
            raise InputError(
                f"{flag} {file}: it lies in the private folder {private}, where nothing is overwritten.",
                "Choose another place.",
            )


def _is_vault(folder: Path) -> bool:
    """By its name, or by what it holds if it was renamed."""
    is_named = folder.resolve().suffix == ".private" or folder.suffix == ".private"
    holds_a_run = os.path.isdir(folder / "claims") or os.path.isfile(folder / "run.json")
    return os.path.isdir(folder) and (is_named or (os.path.isfile(folder / "key.json") and holds_a_run))


def _enclosing(path: Path) -> Path | None:
    """The vault that this lies in."""
    parent = path.parent.resolve()
    return next(filter(_is_vault, (parent, *parent.parents)), None)


def _each_once(vaults: Iterable[Vault]) -> list[Vault]:
    found: dict[Path, Vault] = {}
    for vault in vaults:
        if os.path.isdir(vault.private):
            found.setdefault(vault.private.resolve(), vault)
    return list(found.values())
