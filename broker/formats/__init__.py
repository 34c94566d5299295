"""This package reads job files of every format into `JobSpec`s. Start at `recognise.read_description`."""
