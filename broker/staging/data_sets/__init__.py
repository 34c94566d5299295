"""The files of data sets: how they are checked, copied and published at the sites."""
