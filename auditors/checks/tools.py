"""A tool call is returned as a call, not as its markup."""

import re
from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.checks.blame import sharer, split_by_blame
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.run.generation import Generation, named

MARKUP = re.compile(
    r"</?(?:\w{1,20}:)?(?:tool_calls?|tool_use|function_calls?)(?:>| name=)|<arg_key>"
    r"|<(?:function|parameter|invoke)(?: \w+)?="
    r"|\[TOOL_CALLS\]|<\|(?:python_tag|tool_call\w{0,20})\|?>|<\uff5ctool\u2581call|\uff5cDSML\uff5c"
)

UNPARSED = Rule("tool-markup", "fail", "A tool call came back as its markup, and the reference's did not.")
UNPARSED_ANYWAY = Rule(
    "tool-markup-anyway", "warning", "A tool call came back as its markup, as it does in the reference or the baseline."
)


def check(case: Case) -> Iterator[Reason]:
    """Fail markup that came back as text, or warn if the reference has it too."""
    blamed, excused = split_by_blame(case, lambda generation: bool(markup(generation)))
    if blamed:
        cause = f"Tool markup came back as text in {named(blamed)}, such as {markup(blamed[0])!r}"
        yield UNPARSED.found(f"{cause}: the engine didn't parse the call.", generations=blamed)
    if excused:
        cause = f"Tool markup came back as text in {named(excused)}, as it does in {sharer(case)}."
        yield UNPARSED_ANYWAY.found(cause, "SGLang and vLLM parse calls only with --tool-call-parser.", excused)


def markup(generation: Generation) -> str | None:
    """The first tool markup in the text of a reply whose request offered tools."""
    answer = generation.answer
    found = generation.asked.offers_tools and MARKUP.search("\n".join([answer.content, *answer.other_choices]))
    return found[0] if found else None
