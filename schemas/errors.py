"""The one base error of the project."""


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
        return "\n".join(printable(part, keep="\n\t") for part in (self.cause, self.advice) if part)
