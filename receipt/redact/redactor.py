"""Replaces what must not be published with placeholders, and counts the replacements.

Redaction must not change a verdict, so how much a text loses depends on what the audit does with it:

- Evidence, such as a reply, loses only what is known to be private. Nothing in it is judged by its look.
- A log or a command line also loses whatever looks private, except where the policy reads it.
- Different values get different placeholders.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from urllib.parse import unquote

from receipt.redact import machines, providers, wording
from receipt.redact.bodies import body_secrets
from receipt.redact.columns import cells
from receipt.redact.edits import Edit, Reader, applied, distinct, harmless
from receipt.redact.identities import Identities
from receipt.redact.known import KnownSecrets, encoded
from receipt.redact.names import Hint, hint
from receipt.redact.patterns import Stripped
from receipt.redact.placeholders import REMOVED, Placeholders
from receipt.redact.randomness import SHORTEST
from receipt.redact.secrets import secret_arguments
from receipt.redact.spared import OwnNames, Sought
from receipt.redact.unexplained import CONTEXT_BYTES, Unexplained, wrapped_parts
from receipt.redact.values import FIELD_NAME, MIN_SECRET_LENGTH, Look, is_given_secret, is_secret, is_stand_in, look
from receipt.redact.wording import Found
from receipt.schemas.search import TextSearch

__all__ = ["REMOVED", "Redactor", "recognised"]


def recognised(text: bytes) -> Iterator[Found]:
    """The secrets that show themselves: by the wording around them, by their format, or by their column's name."""
    yield from wording.find(text)
    yield from providers.find(text)
    for name, start, end in cells(text, lambda name: hint(name) == Hint.CERTAIN):
        value = text[start:end].decode(errors="replace")
        if is_secret(name, value, Hint.CERTAIN) and not (is_stand_in(value) or FIELD_NAME.fullmatch(value)):
            yield Found(start, end, value, f"a value in the column {name}")


def _masked(found: bytes) -> bytes:
    return re.sub(rb"[^\0]", b"X", found)


class Redactor:
    """Call the `learn` methods on the whole run first, and then the method that fits each piece of it."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.sought_in_evidence, self.sought_on_the_machine = Sought(), Sought()
        self.own_names = OwnNames()
        self.unexplained = Unexplained()
        self._placeholders = Placeholders()
        self.identities = Identities(self._placeholders)
        self.known = KnownSecrets()
        self._only_recognised: set[str] = set()  # learnt from a log, and not from what the run was given
        self._some_too_short = False  # to be searched for, so they have to be recognised again to be removed

    def learn_secrets(self, values: Iterable[str]) -> None:
        """Learns secrets that the run was given."""
        for value in values:
            self.known.add(value)
            self._only_recognised.discard(value)

    def insist_on(self, value: str) -> None:
        self.known.insist_on(value)
        self.learn_secrets([value])

    def learn_from(self, log: bytes) -> None:
        text = Stripped(log).text
        self.identities.learn_peers(text)
        self.unexplained.learn_from(text)
        for found in recognised(text):
            if len(found.value) < MIN_SECRET_LENGTH:
                self._some_too_short = True
                continue
            for value in (found.value, unquote(found.value)):
                if value not in self.known:
                    self.learn_secrets([value])
                    self._only_recognised.add(value)
                    if value.isalpha() and look(value) < Look.RANDOM:  # a long word, which a model may write too
                        self.known.leave_in_prompts(value)

    def learn_from_body(self, body: bytes) -> None:
        self.learn_secrets(body_secrets(body))

    def learn_identity(self, home: str = "", user: str = "", host: str = "") -> None:
        self.identities.learn(home, user, host)

    def spare_echoes(self, evidence: Iterable[bytes]) -> None:
        """Keeps patterns from rewriting evidence by way of a log that echoes it.

        A log's `password=X` says nothing new about X if a prompt or a reply says `password=X` too.
        """
        if not self._only_recognised:
            return
        search = TextSearch(map(encoded, self._only_recognised))
        for body in evidence:
            if search.held_by(body):
                for value in self._only_recognised & {found.value for found in recognised(body)}:
                    self.known.leave_in_prompts(value)
                    self._only_recognised.remove(value)

    def secrets(self, data: bytes) -> bytes:
        """For a prompt or a reply, which loses only known secrets."""
        return self._applied(data, self.known.in_evidence(data))

    def evidence(self, data: bytes) -> bytes:
        """For what the suite reports of its own work, which often names files. It loses the run's own home too."""
        data = self.secrets(data).replace(b"REDACTED_HOME", b"REDACTED_HOME-")  # so that it equals no placeholder
        return self._applied(data, self._unsought(data, self.identities.own_homes(data), self.sought_in_evidence))

    def label(self, text: str) -> str:
        """For a route, a mode or a workload, which must go on meaning what it meant."""
        return self.homes(self.secrets(encoded(text))).decode()

    def homes(self, data: bytes) -> bytes:
        return self._applied(data, self._unsought(data, self.identities.homes(data), self.sought_in_evidence))

    def metadata(self, data: bytes, short_names: bool = True, addresses: bool = True) -> bytes:
        """For a header, a model's path, or a body that is no generation: known secrets and identities go."""
        plain = Stripped(data)
        private = self.identities.everything(plain.text, short_names, addresses)
        edits = chain(self._secrets(plain.text, ()), self._unsought(plain.text, private, self.sought_in_evidence))
        return self._applied(data, self._located(plain, edits))

    def pin_name(self, name: str) -> str:
        """A policy finds a file by its name, so only the folders before the name are judged by their look."""
        data = encoded(name)
        private = self._unsought(data, self.identities.folders(data), self.sought_on_the_machine)
        edits = chain(self._secrets(data, wording.find(data, command_line=True)), private)
        return self._applied(data, edits).decode(errors="replace")

    def log(self, data: bytes, readers: Sequence[Reader] = ()) -> bytes:
        """For what `learn_from` has read. `readers` are the patterns through which the audit will read it."""
        plain = Stripped(data)
        text = plain.text
        edits = list(self._secrets(text, recognised(text) if self._some_too_short else ()))
        edits += self._random_strings(text, edits)
        for edit in self.identities.everything(text):
            is_sought = edit.certain and self.sought_in_evidence.touch(text[edit.start : edit.end])
            edits.append(edit._replace(certain=False) if is_sought else edit)
        located = self._located(plain, edits)
        if readers:
            located = harmless(data, [self._with_placeholder(data, edit) for edit in located], readers)
        return self._applied(data, located)

    def text(self, text: str, addresses: bool = True, random: bool = False, after: str = "") -> str:
        """For a name, a URL or a message. `after` is what stands before it, such as its flag."""
        before = Stripped(encoded(after)).text
        data = before + encoded(text)
        plain = Stripped(data)
        found = chain(wording.find(plain.text, command_line=True), providers.find(plain.text))
        edits = [edit for edit in self._secrets(plain.text, found) if edit.start >= len(before)]
        private = list(self._random_strings(plain.text, edits)) if random else []
        private += self.identities.everything(plain.text, addresses=addresses)
        flag = re.compile(rb"--?[\w-]*").match(data, len(before))  # the audit reads a server's settings from these
        for edit in self._unsought(plain.text, private, self.sought_on_the_machine):
            is_a_word_of_a_flag = flag and edit.end <= flag.end() and edit.kind in ("user", "host")
            if edit.start >= len(before) and not is_a_word_of_a_flag:
                edits.append(edit)
        return self._applied(data, self._located(plain, edits))[len(before) :].decode(errors="replace")

    def query(self, query: str) -> str:
        """For the query of a generation's URL, which is part of its request."""
        data = encoded(query)
        found = wording.find(data, command_line=True)
        return self._applied(data, self._secrets(data, found)).decode(errors="replace")

    def command(self, words: Sequence[str]) -> list[str]:
        secret, clean, before = secret_arguments(words), [], ""
        for at, word in enumerate(words):
            clean.append(self._removed(word) if at in secret else self.text(word, random=True, after=before))
            before = f"{before}{word} "[-CONTEXT_BYTES:]
        return clean

    def variable(self, name: str, value: str) -> str:
        return self._removed(value) if is_given_secret(name, value) else self.text(value, random=True, after=f"{name} ")

    def binary(self, data: bytes) -> bytes:
        """Masks in place, so that offsets hold. A short name or an address here is more likely chance than a leak."""
        secrets = [secret for secret in self.known.placeholders if len(secret) >= MIN_SECRET_LENGTH]
        kinds = dict.fromkeys(secrets, "secret") | self.identities.distinctive()
        for text, kind in list(kinds.items()):
            kinds[b"\0".join(text[at : at + 1] for at in range(len(text)))] = kind  # as UTF-16
        places = [(at, at + len(text), kinds[text]) for at, text in TextSearch(kinds).occurrences(data)]
        places += [(*key.span(), "secret") for key in re.finditer(providers.PRIVATE_KEY, data)]
        places += machines.homes(data)
        edits = distinct(Edit(start, end, b"", kind) for start, end, kind in places)
        return self._applied(data, (edit._replace(placeholder=_masked(data[edit.start : edit.end])) for edit in edits))

    def _secrets(self, text: bytes, found: Iterable[Found]) -> Iterator[Edit]:
        yield from self.known.in_a_log(text)
        for each in found:
            yield Edit(each.start, each.end, b"")
        if b"PRIVATE KEY-----" in text:
            for key in re.finditer(providers.PRIVATE_KEY, text):
                yield Edit(*key.span(), f"{REMOVED}_PRIVATE_KEY".encode())

    def _random_strings(self, text: bytes, secrets: list[Edit]) -> list[Edit]:
        spans = list(self.unexplained.find(text))
        for start, end in [*spans, *(edit[:2] for edit in secrets if edit.end - edit.start >= SHORTEST)]:
            spans += wrapped_parts(text, start, end)
        return [Edit(start, end, b"", "random", certain=False) for start, end in spans]

    @staticmethod
    def _unsought(text: bytes, edits: Iterable[Edit], sought: Sought) -> Iterator[Edit]:
        return (edit for edit in edits if not sought.touch(text[edit.start : edit.end]))

    def _located(self, plain: Stripped, edits: Iterable[Edit]) -> Iterator[Edit]:
        """The edits of a stripped text, as edits of the original."""
        for edit in self.own_names.outside(plain.text, edits):
            start, end = plain.original(edit.start, edit.end)
            yield edit._replace(start=start, end=end)

    def _with_placeholder(self, text: bytes, edit: Edit) -> Edit:
        if edit.placeholder:
            return edit
        return edit._replace(placeholder=self._placeholders.of(edit.kind, text[edit.start : edit.end]))

    def _applied(self, data: bytes, edits: Iterable[Edit]) -> bytes:
        chosen = [self._with_placeholder(data, edit) for edit in distinct(edits)]
        self.counts.update(edit.kind for edit in chosen)
        return applied(data, chosen) if chosen else data

    def _removed(self, value: str) -> str:
        self.counts["secret"] += 1
        return self._placeholders.of("secret", encoded(value)).decode()
