"""`broker submit` submits jobs and prints their ids, or shows its plan with --dry-run."""

from broker.cli.command import JSON, Args, flag
from broker.cli.job_spec import JobCommand, read_specs
from broker.cli.output import View, print_json, printable_lines, say
from broker.cli.standard_input import with_input_to_submit
from broker.cli.submit_progress import submit_jobs
from broker.client.connection import Connection
from broker.client.submission import plan_request, with_files


def _submit(args: Args) -> None:
    """Submit a job and print its id.

    FILE is JSDL, RSL, GRAM4, a GridWay template or DAG, a batch script, or any program. Options win over
    what it says. Results come back to this directory. %N after an array lets N of its jobs out at a time.
    """
    connection = Connection()
    with with_input_to_submit(args, read_specs(args), connection) as specs:
        if args.dry_run:
            with with_files(connection, specs, keep=False) as sent:
                reply = connection.json(plan_request(sent))
        else:
            reply = submit_jobs(connection, specs)
    if args.json:
        print_json(reply)
    elif args.dry_run:
        for at, (spec, plan) in enumerate(zip(specs, reply, strict=True)):
            print(end="\n" if at else "")
            _print_plan(spec.title, plan)
    else:
        print(*reply["ids"], sep="\n")


def _print_plan(title: str, plan: View) -> None:
    from broker.cli.commands.show import print_verdicts
    from broker.cli.wording import place

    say(f"{title} would go to {place(plan)}" if plan["site"] else f"{title} would go to no site now")
    print()
    print_verdicts(plan["verdicts"])
    if plan["command"]:
        print(f"\n--- the submission\n{printable_lines(plan['command'].rstrip())}")
    for name, text in plan["files"].items():
        print(printable_lines(f"\n--- {name}\n{text.rstrip()}"))


submit = JobCommand(
    _submit,
    flag("--dry-run", help="show the chosen site and the native submission, and submit nothing"),
    JSON,
    examples=[
        "submit job.jsdl",
        "submit --cpus 8 --mem 16G --time 2h --in data/ ./analyse.sh -- --fast",
        "submit --array 1-200%20 --in 'part{index}.txt' -- wc -l 'part{index}.txt'",
        "submit --each samples.tsv --in '{reads}' -- ./align.sh '{reads}' '{sample}.bam'",
        "submit --grid lr=0.1,0.01 --grid seed=1-5 -- ./train '{lr}' '{seed}'",
        "submit --portable --after 12 job.pbs",
    ],
)
