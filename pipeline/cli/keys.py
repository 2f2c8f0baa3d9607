"""`sensorline keys`: a CURVE key pair for `publish` and `subscribe`, in ZeroMQ's certificate format."""

import argparse
import os
from pathlib import Path

import zmq

from sensorline.data.errors import InputError, SensorlineError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", type=Path, metavar="NAME", help="writes NAME.key (secret) and NAME.pub (public)")
    parser.epilog = (
        "Run it on each host, and copy only the .pub files. publish takes its own .key as 'key' and the subscribers' "
        ".pub files as 'clients'; subscribe takes its own .key as 'key' and the publisher's .pub as 'server'."
    )


def main(arguments: argparse.Namespace) -> int:
    name: Path = arguments.name
    if name.name in ("", "..") or name.is_dir():
        raise InputError(f"{name} is a folder. Give the pair a name, such as {name / 'robot'}")
    stem = name.stem if name.suffix in (".key", ".pub") else name.name
    secret_file, public_file = name.with_name(f"{stem}.key"), name.with_name(f"{stem}.pub")
    public, secret = (key.decode() for key in zmq.curve_keypair())
    certificate = f'curve\n    public-key = "{public}"\n'
    _create(
        (secret_file, 0o600, f'# Secret: keep this file on its host.\n{certificate}    secret-key = "{secret}"\n'),
        (public_file, 0o644, f"# Public: copy this file to the other end.\n{certificate}"),
    )
    if not arguments.quiet:
        print(f"{secret_file}  secret: keep it on this host\n{public_file}  public: copy it to the other end")
    return 0


def _create(*files: tuple[Path, int, str]) -> None:
    """Writes all of the files or none. Each has its mode from the start, and nothing that exists is replaced."""
    made: list[Path] = []
    for path, mode, text in files:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w", encoding="ascii") as file:
                made.append(path)
                file.write(text)
        except OSError as error:
            opened = path in made
            for partial in made:
                partial.unlink()
            if os.path.lexists(path):
                raise InputError(f"{path} exists, and a key is never overwritten. Choose another name") from None
            kind = SensorlineError if opened else InputError
            raise kind(f"cannot write {path}: {error.strerror}. Choose another folder") from None
