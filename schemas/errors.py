"""The one base error of the project, and what makes a message safe to print."""

import re

# People type a password into a URL as it is, so it may hold a slash or an @, and the scheme may be missing. A port that
# is followed by a path is no password, and a long user name with no password is a token.
USER_INFO = re.compile(
    r"(://[^\s/:@]*:|(?<![^\s'\"=])[\w.-]{1,64}:(?!//))(?!\d+/[^\s@]*/@)\S{1,4096}(?=@[\w\[])|(://)[^\s/:@]{8,4096}(?=@)"
)


def without_passwords(text: str) -> str:
    """A message without the password of any URL that it repeats."""
    return USER_INFO.sub(r"\1\2REDACTED", text) if "@" in text else text


def printable(text: str, keep: str = "") -> str:
    """Spell out control and invisible characters, so that a stranger's text can't drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)


class ReceiptError(Exception):
    """A failure that the user can act on: its cause, and what to do next."""

    exit_code = 2

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.advice = advice

    def explain(self) -> str:
        parts = (printable(part, keep="\n\t") for part in (self.cause, self.advice) if part)
        return without_passwords("\n".join(parts))
