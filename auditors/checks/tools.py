"""A tool call is returned as a call, not as its markup."""

import re
from collections.abc import Iterator

from receipt.auditors.case import Case, ids, named
from receipt.auditors.findings import Finding
from receipt.auditors.generations import Generation

MARKUP = re.compile(
    r"</?(?:\w{1,20}:)?(?:tool_calls?|tool_use|function_calls?)(?:>| name=)|<arg_key>"
    r"|<(?:function|parameter|invoke)(?: \w+)?="
    r"|\[TOOL_CALLS\]|<\|(?:python_tag|tool_call\w{0,20})\|?>|<\uff5ctool\u2581call|\uff5cDSML\uff5c"
)


def check(case: Case) -> Iterator[Finding]:
    blamed, excused = case.split_by_blame(lambda generation: bool(markup(generation)))
    if blamed:
        message = (
            f"Tool markup came back as text in {named(blamed)}, such as {markup(blamed[0])!r}:"
            " the engine didn't parse the call."
        )
        yield Finding("tools", "fail", message, ids(blamed))
    if excused:
        yield Finding(
            "tools",
            "warning",
            f"Tool markup came back as text in {named(excused)}, as it does in the reference.",
            ids(excused),
        )


def markup(generation: Generation) -> str | None:
    found = generation.offers_tools and MARKUP.search("\n".join([generation.content, *generation.other_choices]))
    return found[0] if found else None
