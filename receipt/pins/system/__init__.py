"""Questions to the operating system. All that differs between Linux and macOS is in this package.

No function here raises. What a system can't tell comes back empty, and `failures` keeps the reason.
"""

from receipt.pins.system.basics import on_linux, output_of, read_text
from receipt.pins.system.exits import ExitWatch, ended
from receipt.pins.system.failures import attempt, note_failures, optional
from receipt.pins.system.mappings import Mapped, address_space_size, mapped_files
from receipt.pins.system.outputs import Output, Outputs, file_age_s, outputs_of
from receipt.pins.system.processes import (
    Process,
    command_of,
    descendants,
    describe,
    parents,
    process_age_s,
    swapped_bytes,
)
from receipt.pins.system.resources import allow_many_files, open_file_limit, yield_to_everything
from receipt.pins.system.roots import Root, in_one_container, root_of
from receipt.pins.system.sockets import (
    Connection,
    Listener,
    connections,
    listener,
    listening_ports,
    port_is_open,
    still_listens,
)

__all__ = [
    "Connection",
    "ExitWatch",
    "Listener",
    "Mapped",
    "Output",
    "Outputs",
    "Process",
    "Root",
    "address_space_size",
    "allow_many_files",
    "attempt",
    "command_of",
    "connections",
    "descendants",
    "describe",
    "ended",
    "file_age_s",
    "in_one_container",
    "listener",
    "listening_ports",
    "mapped_files",
    "note_failures",
    "on_linux",
    "open_file_limit",
    "optional",
    "output_of",
    "outputs_of",
    "parents",
    "port_is_open",
    "process_age_s",
    "read_text",
    "root_of",
    "still_listens",
    "swapped_bytes",
    "yield_to_everything",
]
