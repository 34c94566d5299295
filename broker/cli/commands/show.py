"""`broker show` prints one job in full or sums up several, and `broker why` explains a job's placement."""

from broker.cli.command import JSON, Args, command, flag
from broker.cli.diagnosis import diagnose, print_diagnosis
from broker.cli.output import View, print_fields, print_json, print_table, say
from broker.cli.selection import MANY_JOBS, ONE_JOB, given_filters, selected_id, selected_ids, selection_words
from broker.cli.wording import duration, elapsed, format_counts, local_time, place, size, state_and_reason
from broker.client.connection import Connection
from broker.client.wire import Request
from broker.model.errors import InvalidError

_NO_DIAGNOSIS: View = {"failures": [], "use": None}


@command(
    MANY_JOBS,
    flag("--secrets", help="also the values of variables, and passwords and tokens"),
    JSON,
    examples=["show 12", "show last --json", "show --label run=7"],
)
def show(args: Args) -> None:
    """Show a job's state, what it asked for and used, every attempt to run it, and why it failed.

    Several jobs are summed up: their states, what they used, and their failures by cause.
    """
    ids = selected_ids(connection := Connection(), args)
    # The form of the JSON must not depend on how many jobs happen to match.
    if len(ids) > 1 or (args.json and given_filters(args)):
        _show_summary(connection, ids, args)
    else:
        _show_job(connection, ids[0], args)


def _show_summary(connection: Connection, ids: list[str], args: Args) -> None:
    if args.secrets:
        raise InvalidError("--secrets is for one job, and a summary has no secrets; give the job's id")
    ids = connection.resolved(ids)
    counts = dict(sorted(next(connection.progress(ids))["counts"].items()))
    diagnosis = diagnose(connection, ids, selection_words(connection, args))
    if args.json:
        print_json({"ids": ids, "counts": counts} | diagnosis)
        return
    say(f"{sum(counts.values())} jobs: {format_counts(counts)}")
    print_diagnosis(diagnosis)


def _show_job(connection: Connection, id: str, args: Args) -> None:
    job = connection.json(Request("GET", "jobs", id, secrets=args.secrets))
    has_ends = {"done", "failed"} & {*(job["counts"] or [job["state"]])}
    diagnosis = diagnose(connection, [job["id"]]) if has_ends else _NO_DIAGNOSIS
    if args.json:
        print_json(job | diagnosis)
        return
    import msgspec

    from broker.cli.spec_text import spec_fields
    from broker.model.spec import JobSpec

    latest = job["attempts"][-1] if job["attempts"] and not job["ended_at"] else {}
    print_fields(
        {
            "job": job["id"],
            "name": job["name"],
            "owner": job["owner"],
            "state": state_and_reason(job),
            "jobs": format_counts(job["counts"] or {}),
            "exit code": job["exit_code"],
            "note": job["notes"],
            "where": place(job),
            "site directory": latest.get("directory"),
            "submitted": local_time(job["submitted_at"]),
            "started": local_time(job["started_at"]),
            "ended": local_time(job["ended_at"]),
            **(spec_fields(msgspec.convert(job["spec"], JobSpec)) if job["spec"] else {}),
        }
    )
    if job["attempts"]:
        print()
        print_table(
            ("ATTEMPT", "WHERE", "NATIVE ID", "HOST", "RAN", "CPU", "MEMORY", "EXIT", "OUTCOME"),
            (_attempt_row(number, attempt) for number, attempt in enumerate(job["attempts"], 1)),
        )
    print_diagnosis(diagnosis)


def _attempt_row(number: int, attempt: View) -> tuple[object, ...]:
    is_news = attempt["verdict"] and f"says: {attempt['verdict']}" not in (attempt["reason"] or "")
    verdict = f"the scheduler says {attempt['verdict']}" if is_news else None
    return (
        number,
        place(attempt),
        attempt["native_id"],
        attempt["host"],
        duration(attempt["walltime_s"]) or elapsed(attempt["started_at"], attempt["ended_at"]),
        duration(attempt["cpu_s"]),
        size(attempt["peak_memory_bytes"]),
        attempt["exit_code"],
        "; ".join(filter(None, (attempt["reason"] or attempt["cause"], verdict))),
    )


@command(ONE_JOB, JSON, examples=["why 12", "why last --json"])
def why(args: Args) -> None:
    """Print a job's place in line, what matching made of each queue, and what would help."""
    id = selected_id(connection := Connection(), args)
    explanation = connection.json(Request("GET", "jobs", id, "why"))
    if args.json:
        print_json(explanation)
        return
    where = f" ({place(explanation)})" if explanation["site"] else ""
    verb = "has" if explanation["state"] == "failed" else "is"
    say(f"Job {explanation['id']}{where} {verb} {state_and_reason(explanation)}")
    if explanation["ahead"]:
        print(_place_in_line(**explanation["ahead"]))
    if explanation["expected_start"]:
        print(_expected_start(**explanation["expected_start"]))
    if explanation["verdicts"]:
        age = elapsed(explanation["matched_at"])
        say("")
        say(f"As matched {age} ago by {explanation['policy']}, for which the lowest score wins:")
        print_verdicts(explanation["verdicts"])
    if explanation["scheduler_reason"]:
        print()
        say(f"The scheduler says: {explanation['scheduler_reason']}")
    if explanation["advice"]:
        print("\nWhat would help:")
    for line in explanation["advice"]:
        say(f"  {line}")


def _place_in_line(own: int, others: int) -> str:
    if not own + others:
        return "It is next in line at the gateway."
    whose = [f"{own} of yours"] * bool(own) + [f"{others} with more of their fair share left"] * bool(others)
    return f"It is number {own + others + 1} in line at the gateway, after {' and '.join(whose)}."


def _expected_start(least_s: float, most_s: float, samples: int) -> str:
    when = f"in {duration(least_s)} to {duration(most_s)}" if least_s >= 1 else f"within {duration(most_s)}"
    return (
        f"It is likely to start {when}, judged by {f'{samples} past waits' if samples else 'the load alone'}."
    )


def _score(parts: dict[str, float]) -> str:
    def figure(value: float) -> str:
        return f"{value:.0f}" if abs(value) >= 100 else f"{round(value, 2):g}"

    named = " + ".join(f"{name} {figure(part)}" for name, part in parts.items())
    return f"{figure(sum(parts.values()))} = {named}" if len(parts) > 1 else named


def _lacks(verdict: View) -> str | None:
    missing = verdict["missing_bytes"]
    return f"{size(missing)} ({duration(verdict['transfer_s'])})" if missing else None


def print_verdicts(verdicts: list[View]) -> None:
    print_table(
        ("WHERE", "FIT", "WAIT", "LACKS", "RANK", "SCORE", "REASON"),
        (
            (
                place(each),
                each["fit"],
                duration(each["expected_wait_s"]),
                _lacks(each),
                None if each["rank"] is None else f"{each['rank']:g}",
                _score(each["score"]),
                each["reason"],
            )
            for each in verdicts
        ),
    )
