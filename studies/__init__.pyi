from .correlation.analysis import CorrelationAnalysis as CorrelationAnalysis
from .correlation.analysis import correlate as correlate
from .decision.page import write_evaluation as write_evaluation
from .paper.experiments import reproduce as reproduce
from .paper.plan import Plan as Plan
from .report.output import report_figure as report_figure
from .report.output import write_report as write_report
