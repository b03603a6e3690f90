"""The progress of a session toward its error bound, as shown to people."""

from dataclasses import dataclass

from alenv.core.certification import Certificate, JobProgress, LabelForecast


@dataclass(frozen=True)
class CertificationStatus:
    """Where a session with `max_error` stands.

    Attributes:
        max_error: The fraction of rows that may be wrong.
        progress: The stage, the audit's counts and the bound that is proven now.
        certificate: Set once the bound holds.
        forecast: The number of labels still needed; None if unknown or if none is needed.
        audit_count: The number of audits drawn so far.
        messages: Why an earlier audit or certificate is void, or what this one assumes.
    """

    max_error: float
    progress: JobProgress
    certificate: Certificate | None
    forecast: LabelForecast | None
    audit_count: int = 0
    messages: tuple[str, ...] = ()

    @property
    def stage(self) -> str:
        """One of `training`, `audit`, `review`, `done` and `blocked` (by skips)."""
        return self.progress.stage

    def describe(self) -> list[str]:
        """Return the status as sentences."""
        if self.certificate:
            return [str(self.certificate), *self.messages]
        progress = self.progress
        stage = {
            "training": "Stage 1 of 3, training the model",
            "blocked": "Too many nodes are skipped or disputed to prove the bound. Reopen or "
            "settle some",
            "audit": f"Stage 2 of 3, audit: {progress.audit_answered_count:,} of "
            f"{progress.audit_size:,} random samples are labelled",
        }.get(self.stage, f"Stage 3 of 3, review: the proven bound is {progress.error_bound:.1%}")
        lines = [
            *self.messages,
            f"{stage}; the target is at most {100 * self.max_error:g}% errors.",
        ]
        if self.stage == "audit" and self.audit_count > 1:
            lines.append(f"This is audit {self.audit_count}, of a model refitted to all labels.")
        if skipped_count := progress.audit_skipped_count:
            lines.append(
                f"{skipped_count:,} skipped or disputed audit samples count as errors until they "
                "have a label."
            )
        if (forecast := self.forecast) and self.stage != "blocked":
            interval = f" ({forecast.low:,} to {forecast.high:,})" * (forecast.low < forecast.high)
            lines.append(f"About {forecast.value:,} more labels are needed{interval}.")
        return lines
