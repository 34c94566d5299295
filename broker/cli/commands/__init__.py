"""Each module holds one command or a family of commands. `cli/command.py` lists them."""
