"""A progress bar that leaves nothing behind in a saved notebook."""

import io
import os
import sys
from contextlib import suppress

from IPython import get_ipython
from IPython.display import DisplayHandle, display


class Progress(io.StringIO):
    """A progress bar's output stream: one line of the cell's output, cleared at the end, and the kernel's terminal."""

    handle: DisplayHandle | None = None

    def write(self, text: str) -> int:
        with suppress(OSError):  # in a kernel this descriptor is the terminal of papermill, not the cell's output
            if os.isatty(terminal := sys.stderr.fileno()):
                os.write(terminal, text.encode())
        if get_ipython() and (line := {"text/plain": text.strip()})["text/plain"]:
            self.handle = self.handle or display({"text/plain": ""}, raw=True, display_id=True)
            self.handle.update(line, raw=True)
        return len(text)

    def close(self) -> None:
        if self.handle and not self.closed:
            self.handle.update({"text/plain": ""}, raw=True)
        super().close()
