"""Tables, figures and verdicts, made from finished runs."""

from vaetext.report.verdicts import write_verdicts

__all__ = ["write_verdicts"]
