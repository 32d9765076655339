"""The files of the cache folder: bounded, private to their user, and safe for concurrent processes."""

import hashlib
import logging
import mmap
import os
import re
import stat
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import platformdirs

_ENTRY_NAME = re.compile(r"[0-9a-f]{64}(\.\w+)?")  # With a suffix, it is being written or its writer was killed.
_TRAILER_SIZE = 32 + 4

_log = logging.getLogger("gpuc")


class Store:
    """Bytes by key, in the subfolder `name` of the cache or of `root`.

    No failure raises: it only makes a later `get` miss.
    An entry's file is its data, the key's digest and a checksum. `checksum=False` suits data that has its own.
    """

    def __init__(self, name: str, max_bytes: int, checksum: bool = True, root: Path | None = None) -> None:
        self._folder = Path(root or os.environ.get("GPUC_CACHE_DIR") or platformdirs.user_cache_path("gpuc")) / name
        self._max_bytes, self._checksum = max_bytes, checksum
        self._room = 0
        self._writable = True

    def get(self, key: str | bytes) -> memoryview | None:
        """None if the entry is missing or damaged, or if another user could have written it."""
        digest = _digest(key)
        path = self._folder / digest.hex()
        try:
            with open(path, "rb", opener=_open_without_waiting) as file:
                if not _is_private(os.fstat(file.fileno())):
                    return None
                entry = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except (OSError, ValueError):  # An empty file cannot be mapped.
            return None
        data = entry[:-_TRAILER_SIZE]
        if entry[-_TRAILER_SIZE:] != self._trailer(digest, data):
            return None
        with suppress(OSError):
            os.utime(path)
        return data

    def put(self, key: str | bytes, data: bytes | memoryview) -> None:
        if not self._writable:
            return
        digest = _digest(key)
        try:
            self._claim_folder()
            self._make_room(memoryview(data).nbytes + _TRAILER_SIZE)
            self._write(digest.hex(), data, self._trailer(digest, data))
        except OSError as error:
            self._writable = False
            _log.info("nothing is cached in %s (%s). GPUC_CACHE_DIR moves the cache", self._folder, error.strerror)

    def _trailer(self, digest: bytes, data: bytes | memoryview) -> bytes:
        return digest + (zlib.crc32(data) if self._checksum else 0).to_bytes(4, "little")

    def _claim_folder(self) -> None:
        """The folder above keeps the mode that it has, since GPUC_CACHE_DIR may name one with other uses."""
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)
        if not (_is_own(self._folder.lstat()) and _is_own(self._folder.stat())):
            raise PermissionError(0, "it belongs to another user")
        self._folder.chmod(0o700)

    def _make_room(self, size: int) -> None:
        """Deletes the entries unused for longest. It frees an eighth more, so that few writes list the folder."""
        self._room -= size
        if self._room >= 0:
            return
        self._room = self._max_bytes // 8
        entries = []
        for name in filter(_ENTRY_NAME.fullmatch, os.listdir(self._folder)):
            with suppress(FileNotFoundError):  # Another process is at the same work.
                entries.append((name, os.lstat(self._folder / name)))
        for name, status in sorted(entries, key=lambda entry: -entry[1].st_mtime_ns):
            size += status.st_size
            if size + self._room > self._max_bytes:
                with suppress(OSError):
                    os.unlink(self._folder / name)

    def _write(self, name: str, *pieces: bytes | memoryview) -> None:
        descriptor, partial = tempfile.mkstemp(prefix=f"{name}.", dir=self._folder)  # Its mode is 0600.
        try:
            with open(descriptor, "wb") as file:
                file.writelines(pieces)
            with suppress(FileNotFoundError):  # Another process needed the room.
                os.replace(partial, self._folder / name)
        finally:
            Path(partial).unlink(missing_ok=True)


def own_code() -> str:
    """For keys. Not gpuc's version, which stays the same while somebody works on a checkout."""
    return _digest(b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.rglob("*.py")))).hex()


def _digest(key: str | bytes) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogatepass") if isinstance(key, str) else key).digest()


def _open_without_waiting(path: str, flags: int) -> int:
    """Opening a pipe would otherwise wait for its writer."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _is_own(status: os.stat_result) -> bool:
    return os.name != "posix" or status.st_uid == os.geteuid()


def _is_private(status: os.stat_result) -> bool:
    shared = os.name == "posix" and status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISREG(status.st_mode) and _is_own(status) and not shared
