"""Each module holds one command or a family of commands. `cli/command_table.py` lists them."""
