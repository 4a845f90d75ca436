"""The patterns for how logs and command lines write a name and its value. `wording.py` judges what they find.

They are for bytes. Those left as plain strings are searched for with `fast_pattern` as well as `re`.
"""

import re

from receipt.redact.names import AMBIGUOUS_WORDS, CERTAIN_WORDS, MAKES_IT_SECRET

# These parameters make a URL a signed one. Anywhere else they mean something harmless, as `code` does.
URL_SIGNATURES = frozenset({"sig", "signature", "hmac"})
BEFORE_A_PARAMETER = (b"?", b"&", b"&amp;", b"\\u0026")


def _any_of(words: "frozenset[str]") -> bytes:
    return b"(?i:%b)" % "|".join(sorted(words)).encode()


QUOTE = rb"""(?:\\*['"]|&quot;)"""
TABLE_RULE = rb"\||\xe2\x94\x82"
SEPARATORS = (
    rb"""(?:,\s*%b[Vv]alue%b:|\s+value[:=]) *""" % (QUOTE, QUOTE),  # {"name": "api_key", "value": "X"}
    rb""":\r?\n +(?:- )?""",  # the value is on the next line
    rb"""(?: \(\w+\)|: str)?[ \t]*(?:=>|->|:=|[=:]|%%3D|\.{3,}|%b)[ \t]*""" % TABLE_RULE,
    rb""">""",  # <api_key>X</api_key>
    rb""",\s*|;""",  # ['--api-key', 'X'], or a row of CSV
    rb"""[ \t]+(?:\\\n\s*|(?:is|was|provided|used|set to):? |for [\w.@-]+: )?""",
)
SEPARATOR = rb"%b?\]?(?:%b)" % (QUOTE, b"|".join(SEPARATORS))
REST_OF_NAME = rb"(?:[A-Z\d_.-][\w.-]*)?"
SECRET_WORD = _any_of(CERTAIN_WORDS | AMBIGUOUS_WORDS | URL_SIGNATURES | {"-hft"})

SECRET_NAME = SECRET_WORD + REST_OF_NAME + SEPARATOR
CODE_PARAMETER = rb"(?:[?&]|&amp;|\\u0026)code="  # OAuth's grant, and an Azure function's key
CANDIDATE_IN_A_COMMAND = SECRET_NAME + b"|" + CODE_PARAMETER
# Engines print `token` and `key` on line after line. Ruling most of those out here keeps a large log quick: unless the
# name is a strong one, its value must be long, and more than a word or a dotted name.
STRONG_NAME = rb"%b|%b[-_. ]?%b|-hft|[?&]%b" % (
    (_any_of(CERTAIN_WORDS), _any_of(MAKES_IT_SECRET), _any_of(AMBIGUOUS_WORDS), SECRET_WORD)
)
LONG_ODD_VALUE = b"|".join(
    [
        rb"""[\d!#$%*+@-][^\s'",]{7}""",  # a capital counts only after the first letter, since any word may have that
        *(rb"""[^\s'",<]{%d}[\dA-Z!#$%%*+@-][^\s'",]{%d}""" % (before, 7 - before) for before in range(1, 8)),
        rb"""[^\s'",<]{8,}[\dA-Z!#$%*+@-]|[A-Za-z][a-z]{14}|[A-Z][a-z]*[_./=][^\s'",]{4}""",
    ]
)
CANDIDATE_IN_A_LOG = rb"(?:%b)%b%b|%b(?:%b)|(?i:token)%b[a-z]+_[a-z_]{5}|%b" % (
    STRONG_NAME,
    REST_OF_NAME,
    SEPARATOR,
    SECRET_NAME + rb"(?:\w*[\[(]\s*)?(?:b?%b)?(?:[A-Z][a-z]+ )?" % QUOTE,
    LONG_ODD_VALUE,
    SEPARATOR + QUOTE + b"?",
    CODE_PARAMETER,
)

# What a candidate may begin with that is no part of its name: the `?` of a query, or the first word of "API key".
LEAD_IN = re.compile(rb"&amp;|\\u0026|[?&]|%b (?=%b\b)" % (_any_of(MAKES_IT_SECRET), _any_of(AMBIGUOUS_WORDS)))
NAME_AND_SEPARATOR = re.compile(rb"([\w.-]+)(%b)" % SEPARATOR)
ESCAPE_BEFORE_NAME = re.compile(rb"[nrt]|u[0-9a-f]{4}")
SCHEME = re.compile(rb"(?i)(?:bearer|basic|token|api-?key|key) +(?=\S)")
# A list, a tuple or a wrapper such as SecretStr(, where a string follows.
OPENING = re.compile(rb"""(?:\[|(?:Secret\w*|Some)?\()\s*(?=b?\\*['"])""")
QUOTED = re.compile(
    rb"""b?(?:'((?:[^'\\\n]|\\.){0,4096})'|"((?:[^"\\\n]|\\.){0,4096})"|\\+['"]([^'"\n]{0,4096}?)\\+['"]"""
    rb"""|&quot;(.{0,4096}?)&quot;)"""
)
NEXT_ITEM = re.compile(rb",\s*")
BARE = re.compile(rb"""(?:\\*['"`]|\[(?=[^\s\]]{12}))?([^\x00- '"`\\:=][^\x00- '"`\\]{0,4096})""")
END_OF_BARE = re.compile(rb"(?:[,;&]|&amp;)[\w.-]+=|</|[,;.:)\]}>]*$")
END_OF_PARAMETER = re.compile(rb"[&#<>]|[,;.:)\]}]*$")
END_OF_CELL = re.compile(rb"[,;]|[.:)\]}>]*$")
END_OF_STATEMENT = re.compile(rb"[ \t]*(?:[\r\n\\]|%b|$)| +-" % TABLE_RULE)

# Secrets that have no name of their own.
USER_INFO = rb""":\\*/\\*/[^\x00- /@'"\\?#]+(?:@[^\x00- /@'"\\?#,]+)*@"""
LOGIN_OPTION = rb"""(?:curl|sshpass| login)(?: [^\n]*?)? (?:-u|-p|--user|--proxy-user)[ =]['"]?[^\s'"\\]+"""
COOKIES = rb"""(?i:(?:set-)?cookie)\\*['"]?[:,] ?b?\\*['"]?[\w.-]+=[^\r\n'"\\]+"""
LOGIN_ARGUMENT = rb""" login (?:--[a-z]+ )*\w[\w-]{19,}"""  # wandb login X
LOGIN_PAIR = rb"""(?:auth ?= ?|Auth)\(['"][^'"\s]*['"], ?['"][^'"\s]+"""  # auth=('bob', 'X')
# In each of these, the one group is a password.
PASSWORD_BY_PLACE = b"|".join(
    [
        rb"""(?i:%3A%2F%2F(?:[\w.~-]|%25)*%3A((?:[\w.~!*-]|%25)+)%40)""",  # a URL that is percent-encoded as a whole
        rb"""\bmysql[a-z]*(?: [^\n|;]*?)? -p['"]?([^\s'"\\]+)""",
        rb"""\becho (?:-n )?['"]?([^\s'"\\|]+)['"]? *\| *(?:sudo )?(?:docker|podman|\w+ (?:registry|auth)) login\b""",
        # Under `set -x` the two sides of that pipe get a line each, in either order.
        rb"""\+ (?:echo(?: -n)?|printf \S+) '?([^\s']+)'?\r?\n\++ [^\n]*--(?:password-stdin|with-token)""",
        rb"""--(?:password-stdin|with-token)[^\n]*\n\++ (?:echo(?: -n)?|printf \S+) '?([^\s']+)""",
        rb"""\b(?:redis|valkey)-[a-z]+(?: [^\n|;]*?)? -a ['"]?([^\s'"\\]+)""",
    ]
)
NAMELESS = b"|".join([USER_INFO, LOGIN_OPTION, COOKIES, LOGIN_ARGUMENT, LOGIN_PAIR, PASSWORD_BY_PLACE])
