"""The life of GL objects."""

import weakref
from contextlib import ExitStack
from typing import Self

from gpuc.errors import GpucError
from gpuc.runtime.context import Context, require_context


class Resource:
    """`close` deletes its GL objects. One that is dropped unclosed leaves them for its context's next use."""

    def __init__(self, context: Context) -> None:
        self.context = require_context(context)
        self._cleanup = ExitStack()
        self._discard = weakref.finalize(self, context.discard, self._cleanup.close)
        self.closed = False

    def close(self) -> None:
        if not self.closed:
            self.discard()
            self.context.collect()

    def discard(self) -> None:
        """Closes it, but leaves the deleting for its context's next use."""
        self.closed = True
        self._discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def check_open(self) -> None:
        if self.closed:
            raise GpucError(f"this {type(self).__name__.lower()} is closed")
