"""A stand-in for Slurm's pyxis plug-in, in front of the real srun. Rules and messages: pyxis_slurmstepd.c of pyxis 0.24.

An image is a folder, and a container is a copy of it, entered with chroot. What costs time or leaves something behind is
written to STANDIN_PYXIS/log. srun's options must each be one word.
"""

import json
import os
import socket
import subprocess
import sys

STATE = os.environ["STANDIN_PYXIS"]


def srun(words):
    end = next(at for at, word in enumerate(words) if not word.startswith("-"))
    own = [word for word in words[:end] if word.startswith(("--container-", "--no-container-"))]
    options = {name[6:].lower().replace("_", "-"): value for name, value in os.environ.items() if name[:6] == "PYXIS_"}
    options |= dict(word[2:].partition("=")[::2] for word in own)
    task = ["unshare", "--mount", sys.executable, __file__, "--task", json.dumps(options)] if options else []
    os.execv("/usr/bin/srun", ["srun", *(word for word in words[:end] if word not in own), *task, *words[end:]])


def log(event):
    with open(f"{STATE}/log", "a") as file:
        file.write(f"{event} on {socket.gethostname()}\n")


def unpacked(options):
    image, name = options.get("container-image"), options.get("container-name")
    tree = f"{STATE}/{socket.gethostname()}-{name or os.getpid()}"
    if os.path.isdir(tree):
        return tree
    if image is None:
        sys.exit(f'pyxis: error: a container with name "pyxis_{name}" does not exist, and --container-image is not set')
    if not image.startswith((".", "/")):
        log("import")
        sys.exit(f"pyxis: failed to import docker image: {image}")
    if not os.path.exists(image):
        sys.exit(f"pyxis:     [ERROR] No such file or directory: {image}\npyxis: couldn't start container")
    log(f"unpack as {name}" if name else "unpack")
    subprocess.run(["cp", "-a", image, tree], check=True)
    return tree


def task(options, words):
    tree = unpacked(options)
    for name in ("container-save", "container-entrypoint"):
        if name in options:
            log(name)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", f"{tree}/tmp"], check=True)
    for mount in ("/dev", "/proc", "/sys", "/etc/hosts", *options["container-mounts"].split(",")):
        source, target = mount.split(":")[:2] if ":" in mount else (mount, mount)
        if not os.path.exists(source):
            sys.exit(f"pyxis:     enroot-mount: failed to mount: {source} at {tree}{target}: No such file or directory")
        if os.path.isdir(source):
            os.makedirs(tree + target, exist_ok=True)
        else:
            open(tree + target, "a").close()
        subprocess.run(["mount", "--rbind", source, tree + target], check=True)
    os.chroot(tree)
    os.chdir(options.get("container-workdir", "/"))
    os.environ["PATH"] = os.environ["STANDIN_IMAGES_PATH"]  # the image's variables win
    os.execvp(words[0], words)


if sys.argv[1] == "--task":
    task(json.loads(sys.argv[2]), sys.argv[3:])
srun(sys.argv[1:])
