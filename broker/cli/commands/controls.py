"""These commands control jobs: cancel, hold, release, suspend, resume, migrate and retry."""

from broker.cli.command import JSON, Args, Argument, Command, flag
from broker.cli.output import print_json, say, warn
from broker.cli.selection import SELECTION, selected_ids
from broker.client.connection import Connection
from broker.client.wire import jobs_request
from broker.model.units import plural


def _control(name: str, outcome: str, description: str, *arguments: Argument) -> Command:
    def handler(args: Args) -> None:
        same, resume = getattr(args, "same", False), getattr(args, "resume", False)
        ids = selected_ids(connection := Connection(), args, verb=name)
        reply = connection.json(jobs_request("controls", name, ids=ids, same=same, resume=resume))
        if name == "retry" and connection.gateway and not same:
            warn("the gateway has the inputs as they were submitted; to send changed ones, submit anew")
        if args.json:
            print_json(reply)
        else:
            say(outcome.format(plural(reply["count"], "job")))
            for note in reply.get("notes", ()):
                say(f"  {note}")

    handler.__doc__ = description
    examples = [f"{name} 12", f"{name} 12.3 14 last", f"{name} --name 'train*' --label run=7"]
    return Command(handler, (SELECTION, *arguments, JSON), examples)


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
retry = _control(
    "retry",
    "retrying {}",
    "Run the failed and cancelled ones among these jobs again. Those that are done stay done.\n\n"
    "They get the inputs as those are now, without what the failed attempt wrote. What differs is listed.",
    flag("--same", help="with the inputs as they were the last time"),
    flag("--resume", help="also with what the failed attempt wrote"),
    flag("--failed", help="say so explicitly; it is what retry does in any case"),
)
