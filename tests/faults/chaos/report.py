"""Print what a run did and what its audit found."""

from collections import Counter

from tests.faults.chaos.audit import audit
from tests.faults.chaos.faults import KINDS

SHOWN = 12
EVERY_KIND_FROM = 300  # a run of fewer faults may miss a kind by chance


def report(evidence, faults_wanted):
    """Print the report, and return whether the run has passed."""
    runs = [run for each in evidence.runs.values() for run in each]
    hits = Counter(fault.kind for fault in evidence.faults if fault.hit)
    print(f"\nThe run took {evidence.seconds:.0f} s.")
    _table("jobs", Counter(batch.kind for batch, _ in evidence.jobs.values()))
    _table(f"faults that hit, of {len(evidence.faults)} tried", Counter({kind: hits[kind] for kind in KINDS}))
    _table("executions", Counter(run.site for run in runs))
    _table("failures, each retried on request", Counter(view.cause for view in evidence.failures))
    print(f"{len(runs) - len(evidence.runs):6} executions were repeats")
    print(f"{evidence.resumes:6} times an avoided site was resumed\n")
    findings = audit(evidence)
    for heading, found in findings.items():
        print(f"{len(found):6} {heading}", *(f"       {each}" for each in found[:SHOWN]), sep="\n")
    if too_few := hits.total() < faults_wanted:
        print(f"Only {hits.total()} of {faults_wanted} faults hit; give them more --jobs")
    if idle := [kind for kind in KINDS if not hits[kind] and faults_wanted >= EVERY_KIND_FROM]:
        print(f"These never hit, and so prove nothing: {', '.join(idle)}")
    return not (too_few or idle or any(findings.values()))


def _table(heading, counts):
    print(f"{counts.total():6} {heading}")
    for name, count in counts.items():
        print(f"{count:12} {name}")
