"""What `record`, `replay` and `seal` share: the policy, the key, and a run from start to bundle."""

import base64
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from receipt.capture.child import Signals
from receipt.capture.options import Options
from receipt.capture.recorder import Recorder
from receipt.cli.shared import say
from receipt.journal.folder import RecorderError
from receipt.schemas.errors import printable
from receipt.seal.bundle import Sealed, seal
from receipt.seal.signing import SigningKey, create_key, default_key_path, load_key

if TYPE_CHECKING:
    from receipt.auditors import Bundle

DEFAULT_POLICY = Path("receipt.toml")
MOST_OFFERED = 8


def gather_options(command: list[str], policy_file: Path | None, given: dict[str, Any]) -> Options:
    """Options on the command line join the policy's lists, and replace its single values."""
    policy_file = policy_file or (DEFAULT_POLICY if DEFAULT_POLICY.exists() else None)
    if not policy_file:
        settings, text = {}, b""
    else:
        from receipt.auditors import read_policy  # slow to import, so only when there is a policy

        policy = read_policy(policy_file)
        settings, text = dict(policy.record), policy.text.encode()
    for name, value in given.items():
        if isinstance(value, tuple):
            settings[name] = list(dict.fromkeys([*value, *settings.get(name, [])]))
        elif isinstance(value, dict):
            settings[name] = settings.get(name, {}) | value
        elif value is not None:
            settings[name] = value
    return Options(command, policy=text, **settings)


def signing_key(path: str | None) -> SigningKey:
    if path:
        return load_key(Path(path).expanduser())
    if public := create_key(default_key_path()):
        say(f"made a signing key in {default_key_path()}. Give reviewers its public half:\n{public}")
    return load_key(default_key_path())


def is_own(bundle: "Bundle", key: str | None) -> bool:
    """Whether the user's own key signed it. Every kind of key puts its public half into a signature."""
    ours = signing_key(key).sign(b"a trial signature").splitlines()[1:-1]
    return bundle.signature.key in base64.b64decode(b"".join(ours))


def served(mode: str, url: str, server: str, client: list[str]) -> list[str]:
    """The command that starts the server, runs the client against it, and stops the server."""
    serve = [sys.executable, "-P", "-m", "receipt", "serve"]
    return [*serve, "--mode", mode, "--url", url, "--server", server, "--", *client]


def _attach_offer(names: list[str]) -> str:
    offered, more = names[:MOST_OFFERED], len(names) - MOST_OFFERED
    options = " ".join(f"--attach {shlex.quote(name)}" for name in offered)
    rest = f" (the manifest lists {more} more)" if more > 0 else ""
    return printable(
        "the suite wrote files that the bundle lists only by name and hash. To include them, record again with:"
        f" {options}{rest}"
    )


def announce(sealed: Sealed, output: str) -> None:
    for warning in sealed.warnings:
        say(f"warning: {warning}")
    if sealed.nears_a_limit:  # the user must hear of a refusal now, while they still have the hardware
        from receipt.auditors import audit_bundle

        for finding in audit_bundle(Path(output).expanduser()).findings:
            if finding.level == "rejected":
                say(f"warning: an audit will refuse this bundle. {finding.message}")
    if sealed.unattached:
        say(_attach_offer(sealed.unattached))
    state = "" if sealed.state == "complete" else f", as {sealed.state}"
    say(f"sealed {output} with {sealed.exchanges} exchanges{state}. Next: receipt audit {shlex.quote(output)}")


def record(options: Options) -> int:
    """Record and seal a run, and return the suite's exit status."""
    options.check()
    key = signing_key(options.key)
    with Signals() as signals:  # this covers sealing too, so that a second Ctrl-C can't lose the run
        recorder = Recorder(options, say)
        whole = recorder.run(signals)
        announce(seal(options.bundle, key), options.output)
    if not whole:
        cause = recorder.journal.failure or "the relay died or couldn't write"
        raise RecorderError(
            f"Part of the run was lost: {cause}.", "The rest has been sealed, but it can't pass an audit. Record again."
        )
    return recorder.exit_status or 0
