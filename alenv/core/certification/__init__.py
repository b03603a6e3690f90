"""Labelling jobs that end in a proven bound on the error of the predictions."""

from alenv.core.certification.job import BoundedJob, Certificate, JobProgress
from alenv.core.certification.planning import LabelForecast
from alenv.core.certification.state import rename_class_in_state

__all__ = ["BoundedJob", "Certificate", "JobProgress", "LabelForecast", "rename_class_in_state"]
