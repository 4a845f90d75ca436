"""Downloads the zips that are attached to a pull request's description."""

import os
import re
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import httpx

from receipt.schemas import EXCHANGES, MANIFEST
from receipt.schemas.errors import ReceiptError

MOST_ATTACHMENTS = 10
MOST_BYTES = 25 << 20  # GitHub takes no larger file
MOST_SECONDS = 120
ADVICE = "Attach it again, or commit it."


def attached_zips(description: str) -> list[str]:
    """Only GitHub's own attachments count, so that a stranger can't send the runner anywhere else."""
    server = re.escape(os.environ.get("GITHUB_SERVER_URL", "https://github.com").rstrip("/"))
    link = rf"(?<![\w/]){server}/(?:user-attachments|[\w-]+/\w[\w.-]*)/files/\d+/[\w.%+~-]+\.zip(?![\w/-]|\.\w)"
    visible = re.sub(r"(?s)<!--.*?(?:-->|\Z)", "", description)  # a template's example is no attachment
    urls = list(dict.fromkeys(re.findall(link, visible, re.IGNORECASE)))
    if len(urls) > MOST_ATTACHMENTS:
        cause = f"The description has {len(urls)} zips attached, and at most {MOST_ATTACHMENTS} are audited."
        raise ReceiptError(cause, "Remove those that are out of date, or commit the bundles.")
    return urls


def download(url: str, target: Path) -> None:
    """No token is sent. A public attachment needs none, and a private one opens only to a browser."""
    deadline = time.monotonic() + MOST_SECONDS
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=30) as reply, target.open("wb") as file:
            if not reply.is_success:
                raise ReceiptError(f"GitHub answered {reply.status_code} when asked for the attachment.", ADVICE)
            for block in reply.iter_bytes():
                file.write(block)
                if file.tell() > MOST_BYTES:
                    raise ReceiptError("The attachment is over GitHub's limit of 25 MB.", "Commit the bundle instead.")
                if time.monotonic() > deadline:
                    raise ReceiptError(f"The attachment took over {MOST_SECONDS} s to download.", ADVICE)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ReceiptError(f"The attachment couldn't be downloaded ({type(error).__name__}).", ADVICE) from None


def is_another_kind_of_zip(path: Path) -> bool:
    """People attach logs and traces too. A zip that can't be read may be a damaged bundle, so the audit gets it."""
    with suppress(zipfile.BadZipFile, ValueError, OSError, NotImplementedError), zipfile.ZipFile(path) as archive:
        return not any(name.endswith((MANIFEST, EXCHANGES)) for name in archive.namelist())
    return False
