from collections import Counter
from pathlib import Path

job = snakemake  # noqa: F821  # Snakemake defines this name.
counts = Counter(line.split()[1] for line in Path(job.input[0]).read_text().splitlines())
Path(job.output[0]).write_text("".join(f"{sample} {count}\n" for sample, count in sorted(counts.items())))
