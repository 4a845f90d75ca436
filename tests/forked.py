"""Runs `receipt` in a process of its own, forked from one that has done the imports, which are half of a short run."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

PRELOADED = ["receipt.cli.recording", "receipt.cli.audit", "receipt.report.render.terminal", "receipt.share.pack"]
FORKING = multiprocessing.get_context("forkserver")
FORKING.set_forkserver_preload([__name__, *PRELOADED, "pynvml"])


def _become_receipt(arguments, cwd, environment, outputs):
    from receipt.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for number, output in enumerate(outputs, start=1):
        os.dup2(output.fileno(), number)
        output.close()
    sys.argv[1:] = arguments
    main(prog_name="receipt")


def _text_from(pipe):
    with pipe, open(pipe.fileno(), errors="replace", closefd=False) as file:
        return file.read()


def run(arguments, cwd, environment, timeout):
    readers, writers = zip(FORKING.Pipe(duplex=False), FORKING.Pipe(duplex=False), strict=True)
    process = FORKING.Process(target=_become_receipt, args=(arguments, os.path.abspath(cwd), environment, writers))
    process.start()
    for writer in writers:
        writer.close()
    pool = ThreadPoolExecutor(len(readers))
    try:
        stdout, stderr = pool.map(_text_from, readers, timeout=timeout)
    except BaseException:
        process.kill()
        raise
    finally:
        pool.shutdown(wait=False)
        process.join()
    return subprocess.CompletedProcess(arguments, process.exitcode, stdout, stderr)
