"""`broker doctor` prints a report for a bug, without secrets."""

from broker.admin.doctor import diagnose
from broker.cli.command import JSON, Args, command
from broker.cli.output import print_json, say
from broker.config.paths import locate


@command(JSON, examples=["doctor", "doctor > report.txt"])
def doctor(args: Args) -> None:
    """Print what a bug report needs: versions, the config, sites, the newest jobs and the end of the log.

    Hosts, accounts, commands, variables and URLs are left out, and so is any word of a message that is not
    broker's own. It starts no daemon, and works with a bad config.
    """
    report = diagnose(locate())
    if args.json:
        print_json(report)
        return
    for heading, lines in report.items():
        say(f"{heading}:")
        for line in lines or ["none"]:
            say(f"  {line}")
