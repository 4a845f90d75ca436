"""Opens a bundle and hands out only bytes whose hash is checked.

Once a Bundle exists: its signature covers its manifest; the manifest fits its schema; every listed file had its hash;
and there was no other file. Each later read hashes again, so a file swapped meanwhile ends in Rejected too.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from receipt.auditors.bundle.exchanges import Exchange
from receipt.auditors.bundle.long_json import set_bodies_apart
from receipt.auditors.bundle.manifest import Record, read_manifest
from receipt.auditors.bundle.signature import Signature, parse_signature
from receipt.auditors.bundle.storage import BLOCK_BYTES, Storage, check_expansion, open_storage, stays_inside
from receipt.auditors.bundle.text import strict_json
from receipt.auditors.findings import Finding, Rejected, Rule, past_limit
from receipt.schemas import EVENTS, EXCHANGES, FORMAT, MANIFEST, SIGNATURE, is_litter, limits
from receipt.schemas.compression import READ_OPTIONS, zstd
from receipt.schemas.validation import violation
from receipt.schemas.wording import listed

LITTER_IGNORED = Rule("desktop-litter", "warning", "Files that a desktop adds, such as `.DS_Store`, were ignored.")
LINE_ENDINGS = "Git or an editor converted its line endings. Commit .gitattributes with it, or send the zip."
LINE_LIMITS = {EXCHANGES: "EXCHANGES", EVENTS: "EVENTS"}
Parsed = TypeVar("Parsed")


def _whole(storage: Storage, name: str, limit: str, blocks: Iterable[bytes] | None = None) -> bytes:
    if storage.sizes[name] > getattr(limits, limit):
        raise past_limit(f"The size of {name}", limit)
    return b"".join(storage.blocks(name) if blocks is None else blocks)


def _checked(schema: str, line: bytes, place: str) -> Record:
    try:
        record: Record = strict_json(line)
    except ValueError as error:
        raise Rejected("schema", f"{place} is not valid JSON: {error}.") from None
    if schema == "manifest" and isinstance(record, dict) and isinstance(record.get("predicate"), dict):
        version = record["predicate"].get("format")
        if isinstance(version, int) and version > FORMAT:
            advice = "Upgrade receipt and audit it again."
            raise Rejected("schema", f"The bundle is in format {version}; this receipt reads up to {FORMAT}.", advice)
    if problem := violation(schema, record, len(line)):
        raise Rejected("schema", f"{place} doesn't fit its schema: {problem}.")
    return record


def _exchange(line: bytes, place: str) -> Exchange:
    if len(line) <= limits.RECORD_VALUES:
        return Exchange(_checked("exchange", line, place))
    try:
        rest, bodies = set_bodies_apart(line)
    except ValueError as error:
        raise Rejected("schema", f"{place} is not valid JSON: {error}.") from None
    del line  # Freeing it before the bodies are joined takes one body off the peak of memory.
    record = _checked("exchange", rest, place)
    messages = [record[side] for side in record if side in ("request", "response") and record[side]]
    if len(messages) != len(bodies):
        raise Rejected("schema", f'{place} spells the key "body" with escapes, which a long line may not do.')
    for message, pieces in zip(messages, bodies, strict=True):
        message["body"] = b"".join(pieces)
    return Exchange(record)


def _without_reply(line: bytes, place: str) -> Exchange:
    """Receipt writes the reply last, so it can be cut off unread. That saves a fifth of an audit with controls."""
    cut = line.find(b',"response":{')
    try:
        return _exchange(line if cut < 0 else line[:cut] + b',"response":null}', place)
    except Rejected:  # The fields are in another order.
        return _exchange(line, place)


def _take(parts: list[memoryview]) -> bytes:
    """Join the parts of a line, and let them go."""
    line = b"".join(parts)
    parts.clear()
    return line


class Envelope:
    """The manifest's bytes and their signature, read before anything is believed."""

    def __init__(self, path: Path) -> None:
        self.storage = open_storage(path)
        if MANIFEST not in self.storage.sizes:
            raise Rejected("integrity", f"{MANIFEST} is missing.", "Check that this is the bundle's own folder or zip.")
        self.manifest = _whole(self.storage, MANIFEST, "MANIFEST_BYTES")
        self.identity = f"sha256:{hashlib.sha256(self.manifest).hexdigest()}"

    @cached_property
    def signature(self) -> Signature:
        """The signature, once it is shown to cover the manifest. Raises Rejected."""
        if SIGNATURE not in self.storage.sizes:
            raise Rejected("signature", f"{SIGNATURE} is missing.", "Its author can sign it with `receipt seal`.")
        self.armoured = _whole(self.storage, SIGNATURE, "SIGNATURE_BYTES")
        signature = parse_signature(self.armoured)
        if signature.covers(self.manifest):
            return signature
        cause = f"{SIGNATURE} doesn't match {MANIFEST}: one of them has changed."
        if signature.covers(self.manifest.replace(b"\r\n", b"\n")):
            raise Rejected("signature", cause, LINE_ENDINGS)
        raise Rejected("signature", cause)


class Bundle:
    """A bundle whose signature, manifest and file hashes have been checked."""

    def __init__(self, envelope: Envelope) -> None:
        self.signature = envelope.signature
        self.identity = envelope.identity
        self.storage = envelope.storage
        self._envelope = envelope
        manifest = _checked("manifest", envelope.manifest, MANIFEST)
        self.manifest = read_manifest(manifest["predicate"])
        self.files: dict[str, str] = {entry["name"]: entry["digest"]["sha256"] for entry in manifest["subject"]}
        if len(self.files) < len(manifest["subject"]):
            raise Rejected("schema", f"{MANIFEST} lists a file twice.")
        if outside := [name for name in self.files if not stays_inside(name) or is_litter(name)]:
            raise Rejected("integrity", f"{MANIFEST} lists names that no bundle may hold: {listed(outside)}.")
        self.warnings = list(self._check_files())

    def _check_files(self) -> Iterator[Finding]:
        present = self.storage.sizes.keys() - {MANIFEST, SIGNATURE}
        litter = sorted(filter(is_litter, present))
        changed = [
            name for name in self.files if name in present and not self._has_hash(name, self.storage.blocks(name))
        ]
        faults = {
            "Changed": changed,
            "Missing": sorted(self.files.keys() - present),
            "Not in the manifest": sorted(present - self.files.keys() - set(litter)),
            "Not listed, though every bundle has them": sorted({EXCHANGES, EVENTS} - self.files.keys() - present),
        }
        if cause := " ".join(f"{kind}: {listed(names, 10)}." for kind, names in faults.items() if names):
            if changed and self.storage.sizes[changed[0]] <= limits.RESULT_BYTES:
                unix = b"".join(self.storage.blocks(changed[0])).replace(b"\r\n", b"\n")
                if any(self._has_hash(changed[0], [text]) for text in (unix, unix.replace(b"\n", b"\r\n"))):
                    raise Rejected("integrity", cause, LINE_ENDINGS)
            raise Rejected("integrity", cause)
        if litter:
            cause = f"Files that a desktop added were ignored: {listed(litter)}."
            yield LITTER_IGNORED.found(cause).under("integrity")

    def _has_hash(self, name: str, blocks: Iterable[bytes]) -> bool:
        sha256 = hashlib.sha256()
        for block in blocks:
            sha256.update(block)
        return sha256.hexdigest() == self.files[name]

    def blocks(self, name: str) -> Iterator[bytes]:
        """A file's bytes, a block at a time. Its hash is checked again after the last block."""
        sha256 = hashlib.sha256()
        for block in self.storage.blocks(name):
            sha256.update(block)
            yield block
        if sha256.hexdigest() != self.files[name]:
            raise Rejected("integrity", f"{name} changed while it was being read.")

    def contents(self) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Every file, in order of name, for making a copy."""
        own = {MANIFEST: self._envelope.manifest, SIGNATURE: self._envelope.armoured}
        for name in sorted({*self.files, *own}):
            yield name, iter([own[name]]) if name in own else self.blocks(name)

    def read(self, name: str, limit: str) -> bytes:
        """A whole file, which may be no larger than the named limit."""
        return _whole(self.storage, name, limit, self.blocks(name))

    def _unpacked(self, name: str, blocks: Iterable[bytes]) -> Iterator[bytes]:
        decoder, packed, unpacked = zstd.ZstdDecompressor(options=READ_OPTIONS), 0, 0
        try:
            for block in blocks:
                packed += len(block)
                while block or not (decoder.needs_input or decoder.eof):
                    if decoder.eof:
                        decoder = zstd.ZstdDecompressor(options=READ_OPTIONS)
                    data = decoder.decompress(block, BLOCK_BYTES)
                    block = decoder.unused_data
                    unpacked += len(data)
                    check_expansion(name, unpacked, packed)
                    yield data
        except zstd.ZstdError as error:
            cause = f"{name} is damaged, or its window is past the limit WINDOW_LOG of {limits.WINDOW_LOG}: {error}."
            raise Rejected("schema", cause) from None
        if packed and not decoder.eof:
            raise Rejected("schema", f"{name} is cut short.")

    def lines(self, name: str) -> Iterator[bytes]:
        """The lines of a compressed file, unpacked a block at a time."""
        return self._parsed_lines(name, lambda line, _: line)

    def records(self, name: str) -> Iterator[Record]:
        """Exchanges or events, each checked against its schema."""
        schema = {EXCHANGES: "exchange", EVENTS: "event"}[name]
        return self._parsed_lines(name, lambda line, place: _checked(schema, line, place))

    def exchanges(self, only: Collection[int] | None = None, replies: bool = True) -> Iterator[Exchange]:
        """The exchanges, each checked against its schema. `only` picks lines, counted from 1.

        With `replies` false, the caller needs only the requests, and the replies may be left out.
        """
        return self._parsed_lines(EXCHANGES, _exchange if replies else _without_reply, only)

    def _parsed_lines(
        self, name: str, parse: Callable[[bytes, str], Parsed], only: Collection[int] | None = None
    ) -> Iterator[Parsed]:
        """No line outlives its parsing here, and a line that isn't wanted is never put together."""
        blocks, last = self.blocks(name), None if only is None else max(only, default=0)
        parts: list[memoryview] = []
        number, size = 1, 0
        for part, ends_line in _line_parts(self._unpacked(name, blocks)):
            size += len(part)
            if size > limits.RECORD_BYTES:
                raise past_limit(f"A line of {name}", "RECORD_BYTES", "schema")
            if name in LINE_LIMITS and number > getattr(limits, LINE_LIMITS[name]):
                raise past_limit(f"The number of lines in {name}", LINE_LIMITS[name], "schema")
            if only is None or number in only:
                parts.append(part)
                if ends_line:
                    yield parse(_take(parts), f"Line {number} of {name}")
            if ends_line:
                if number == last:
                    break
                number, size = number + 1, 0
        for _ in blocks:  # The rest of the file needs no unpacking, but its hash is checked only at the end.
            pass


def _line_parts(blocks: Iterable[bytes]) -> Iterator[tuple[memoryview, bool]]:
    """The stretches between newlines, each with whether it ends a line. The last line needs no newline."""
    is_open = False
    for block in filter(None, blocks):
        view, start = memoryview(block), 0
        while (end := block.find(b"\n", start)) >= 0:
            yield view[start:end], True
            start = end + 1
        if is_open := start < len(block):
            yield view[start:], False
    if is_open:
        yield memoryview(b""), True


def open_bundle(path: Path) -> Bundle:
    """Open a folder or a zip, whoever signed it. Raises Rejected."""
    return Bundle(Envelope(path))
