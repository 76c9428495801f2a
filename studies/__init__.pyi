from .correlation import CorrelationAnalysis as CorrelationAnalysis
from .correlation import correlate as correlate
from .paper.experiments import reproduce as reproduce
from .paper.plan import Plan as Plan
from .report import write_report as write_report
