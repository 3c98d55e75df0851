"""One self-contained HTML page that says what to deploy, and shows why."""

from raydet.report.page import write_report
from raydet.report.study import Facts, Study, study_detector, study_ensemble

__all__ = ["Facts", "Study", "study_detector", "study_ensemble", "write_report"]
