"""Charts and pages made from results. Start at `page`."""

from textkiln.report.page import write_report

__all__ = ["write_report"]
