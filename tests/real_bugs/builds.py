"""Released builds of llama.cpp and mlx-lm, which are installed under .engines/builds when first needed."""

import os
import shlex
import subprocess
import sys
from contextlib import contextmanager
from typing import NamedTuple

import httpx

from tests.servers import wait_until
from tests.support import ENGINES, ROOT, free_port

TINY, BUILDS = ENGINES / "tiny", ENGINES / "builds"
MENDED_MLX = ROOT / "tests/real_bugs/mended_mlx.py"
# One thread each, and no debugger after a crash.
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "GGML_NO_BACKTRACE": "1", "HF_HUB_OFFLINE": "1"}
# An old mlx-lm needs the mlx and the transformers of its day.
MLX_NEEDS = {
    "0.26": ["mlx[cpu]==0.29.1", "transformers<5"],
    "0.27": ["mlx[cpu]==0.29.1", "transformers<5"],
    "0.28": ["mlx[cpu]==0.29.1", "transformers<5"],
    "0.29": ["mlx[cpu]==0.30.1", "transformers<5"],
    "0.30": ["mlx[cpu]==0.30.6"],
    "0.31": ["mlx[cpu]==0.31.1"],
    "0.31.3": ["mlx[cpu]==0.31.2"],
    "0.32": ["mlx[cpu]==0.32.5"],
}


class Server(NamedTuple):
    """A build with a tiny model and flags."""

    engine: str
    version: str
    model: str
    flags: str = ""
    mended: str = ""  # the bugs, with commas between them, that mended_mlx.py takes out

    def __str__(self):
        return f"{self.engine} {self.version}{' mended' * bool(self.mended)}, {self.model} {self.flags}".strip()

    @property
    def program(self):
        name = "llama-server" if self.engine == "llama.cpp" else "mlx_lm.server"
        return BUILDS / f"{self.engine}-{self.version}" / "bin" / name

    def install(self):
        folder = self.program.parent.parent
        if self.program.exists():
            return
        if self.engine == "llama.cpp":
            subprocess.run(
                [ROOT / "examples/llama-cpp/install.sh", folder, f"llama.cpp={self.version}=cpu*"], check=True
            )
            return
        needs = MLX_NEEDS.get(self.version) or MLX_NEEDS[self.version.rpartition(".")[0]]
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
        subprocess.run([*pip, "install", "--quiet", "--no-compile", f"mlx-lm=={self.version}", *needs], check=True)

    def command(self, port):
        """To be run in the folder of the tiny models, which is the only place where an old mlx-lm will load one."""
        model = ["--model", self.model]
        if self.engine == "llama.cpp":
            model = ["-m", f"{self.model}.gguf", "-c", "4096", "-t", "1", "--jinja", "--offline"]
        program = [self.program.with_name("python"), "-P", MENDED_MLX, self.mended] if self.mended else [self.program]
        return [*map(str, program), *model, "--host", "127.0.0.1", "--port", str(port), *shlex.split(self.flags)]

    @contextmanager
    def running(self, log=subprocess.DEVNULL):
        """Yields its URL once it has loaded the model."""
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        options = {"cwd": TINY, "env": os.environ | ENVIRONMENT, "stdout": log, "stderr": log}
        with subprocess.Popen(self.command(port), **options) as process:
            try:
                wait_until(lambda: process.poll() is not None or _is_ready(url), seconds=180)
                if process.poll() is not None:
                    raise RuntimeError(f"{self} exited with status {process.returncode} before it was ready.")
                yield url
            finally:
                process.kill()


def _is_ready(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.HTTPError:
        return False


def llama(build, model, flags=""):
    return Server("llama.cpp", str(build), model, flags)


def mlx(version, model, flags="", mended=""):
    return Server("mlx-lm", version, model, flags, mended)
