"""`broker config check` checks a config without a daemon."""

import os

from broker.admin.config_check import check_config
from broker.cli.command import Args, argument, command
from broker.cli.output import say
from broker.config.paths import locate
from broker.model.units import plural


@command(
    argument("file", metavar="FILE", nargs="?", help="the config (default: the one that the daemon reads)"),
    examples=["config check", "config check broker.toml.new"],
)
def config_check(args: Args) -> None:
    """Check a config, and name the line of what is wrong. It needs no daemon, and contacts no site.

    For a shared service, run it as root. It then also checks the users, groups and keys that are named.
    """
    path = os.path.abspath(args.file) if args.file else locate().config
    settings = check_config(path)
    say(f"{path} is valid, and has {plural(len(settings.sites), 'site')}: {', '.join(settings.sites)}")
