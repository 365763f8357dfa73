"""A real language model behind llama.cpp's server on loopback. Run `python -m tests.llm.server` to keep one up."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

CACHE = Path(__file__).parents[2] / ".cache" / "llm"
SIZE_VARIABLE = "TEAMBUS_TEST_LLM"
SIZES = ("1.7B", "360M", "135M")
CONTEXT_TOKENS = 4096


def model_id():
    size = os.environ.get(SIZE_VARIABLE) or SIZES[0]
    if size not in SIZES:
        raise RuntimeError(f"{SIZE_VARIABLE} is {size!r}. Set it to one of {', '.join(SIZES)}.")
    return f"SmolLM2-{size}-Instruct"


@contextmanager
def llama_server():
    """Gets whatever is missing, starts the server, and gives its base URL."""
    CACHE.mkdir(parents=True, exist_ok=True)
    command = [_program(), "--model", _weights(model_id()), "--alias", model_id()]
    command += ["--jinja", "--chat-template-file", Path(__file__).with_name("tools.jinja")]
    command += ["--threads", "1", "--parallel", "1", "--ctx-size", str(CONTEXT_TOKENS)]
    with closing(socket.create_server(("127.0.0.1", 0))) as probe:
        port = probe.getsockname()[1]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    log = CACHE / f"{model_id()}.log"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + 300
            while not _is_ready(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"llama-server did not start. Its output is in {log}.")
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def _program():
    prefix = CACHE / "llama.cpp"
    if found := shutil.which("llama-server") or shutil.which("llama-server", path=prefix / "bin"):
        return found
    if not shutil.which("micromamba"):
        raise RuntimeError(
            "Neither llama-server nor micromamba is on PATH. Install llama.cpp (brew install llama.cpp), "
            "or install micromamba, which this will use to get llama.cpp from conda-forge."
        )
    print(f"Installing llama.cpp from conda-forge into {prefix}", file=sys.stderr)
    command = ["micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "-c", "conda-forge", "llama.cpp=*=cpu*"]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return prefix / "bin" / "llama-server"


def _weights(name):
    target = CACHE / f"{name}-Q8_0.gguf"
    if not target.exists():
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import hf_hub_download

        from tests.llm.convert import convert

        print(f"Downloading {name} and converting it into {target}", file=sys.stderr)
        files = ("config.json", "tokenizer.json", "model.safetensors")
        try:
            paths = [Path(hf_hub_download(f"HuggingFaceTB/{name}", file)) for file in files]
        except Exception as error:
            remedy = f"Check the network, or set {SIZE_VARIABLE} to another of {', '.join(SIZES)}."
            raise RuntimeError(f"Cannot download {name}. {remedy}") from error
        convert(*paths, target)
    return target


def _is_ready(port):
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), llama_server() as url:
            print(f"export TEAMBUS_MODEL={model_id()} OPENAI_BASE_URL={url}", flush=True)
            while True:
                time.sleep(3600)
    except RuntimeError as error:
        sys.exit(str(error))
