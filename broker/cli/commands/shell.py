"""`broker shell` runs a shell or a command beside a running job."""

from broker.cli.command import Args, Command, Parser
from broker.cli.selection import ONE_JOB, selected_id
from broker.client.connection import Connection


def _shell(args: Args) -> int:
    """Open a shell beside a running job: on its node, in its directory, and with its variables and software.

    With a command, run that instead. The exit code is the shell's or the command's. There is a terminal if
    both the input and the output are one. A job that has not started yet is waited for.
    """
    import asyncio

    from broker.cli.terminal import run_in_job

    return asyncio.run(run_in_job(selected_id(Connection(), args), args.command))


class _ShellCommand(Command):
    def parse(self, parser: Parser, words: list[str]) -> Args:
        """argparse would drop a `--` among the command's own words."""
        at = words.index("--") if "--" in words else len(words)
        args, stray = parser.parse_known_args(words[:at])
        if stray:
            parser.error(f"put -- before the command, as in `broker shell {args.id or 'ID'} -- {stray[0]}`")
        args.command = words[at + 1 :]
        return args


shell = _ShellCommand(
    _shell,
    (ONE_JOB,),
    examples=["shell 12", "shell 12.3 -- nvidia-smi", "shell last -- sh -c 'du -sh *'"],
    usage="broker shell [FILTERS] [ID] [-- COMMAND...]",
)
