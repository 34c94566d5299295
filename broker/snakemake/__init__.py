"""The executor behind `snakemake --executor broker`."""
