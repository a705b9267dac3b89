"""Run one client against the scripted model, both inside whatever network this process has.

python converse.py SCRIPT.json LOG.jsonl PROMPT COMMAND...

`{url}` in the command stands for the model's address. With WAIT_FOR_JOBS set, the model stays up
for the background jobs that the client's hooks have started.
"""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
from scripted_model import Reply, ScriptedModel

_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def is_job(process):
    with suppress(psutil.Error):
        is_ours = process.environ().get("HOME") == os.environ["HOME"]
        return is_ours and "backstory.api.job" in process.cmdline()
    return False


script, log, prompt, *command = sys.argv[1:]
if os.environ.pop("OWN_NETWORK", ""):  # A new namespace starts with its loopback down.
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))

replies = [Reply(**reply) for reply in json.loads(Path(script).read_bytes())]
with ScriptedModel(replies, Path(log)) as model:
    threading.Thread(target=model.serve_forever, daemon=True).start()
    words = [word.replace("{url}", model.url) for word in command]
    variables = os.environ | {"ANTHROPIC_BASE_URL": model.url, "SCRIPTED_URL": model.url}
    code = subprocess.run(words, input=prompt.encode(), env=variables, timeout=150).returncode
    while "WAIT_FOR_JOBS" in variables and any(map(is_job, psutil.process_iter())):
        time.sleep(0.1)
    sys.exit(code)
