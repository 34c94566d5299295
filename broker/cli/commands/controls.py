"""These commands control jobs: cancel, hold, release, suspend, resume and migrate."""

from broker.cli.command import JSON, Args, Command
from broker.cli.output import print_json, say
from broker.cli.selection import SELECTION, selected_ids
from broker.client.connection import Connection
from broker.client.wire import jobs_request
from broker.model.units import plural


def _control(name: str, outcome: str, description: str) -> Command:
    def handler(args: Args) -> None:
        ids = selected_ids(connection := Connection(), args, verb=name)
        reply = connection.json(jobs_request("controls", name, ids=ids))
        if args.json:
            print_json(reply)
        else:
            say(outcome.format(plural(reply["count"], "job")))

    handler.__doc__ = description
    examples = [f"{name} 12", f"{name} 12.3 14 last", f"{name} --name 'train*' --label run=7"]
    return Command(handler, (SELECTION, JSON), examples)


cancel = _control("cancel", "cancelling {}", "End jobs, whether they wait or run.")
hold = _control(
    "hold", "holding {}", "Keep jobs that have not started from starting, until `broker release`."
)
release = _control(
    "release", "released {}", "Let held jobs start. One that is held for a changed input takes the new one."
)
suspend = _control("suspend", "suspending {}", "Pause running jobs, until `broker resume`.")
resume = _control("resume", "resuming {}", "Let suspended jobs go on.")
migrate = _control("migrate", "moving {}", "Take jobs back from a site's queue, and place them anew.")
