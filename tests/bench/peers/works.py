"""The three pieces of work. Job N must leave the text N in out-N.txt."""

from typing import NamedTuple


class Work(NamedTuple):
    title: str
    size: int
    packed: bool = False

    def job(self, index):
        source, output = f"in-{index}.txt", f"out-{index}.txt"
        if self.packed:
            return {
                "command": ["sh", "-c", f"sleep 0.1; echo {index} >{output}"],
                "inputs": [],
                "output": output,
            }
        return {"command": ["cp", source, output], "inputs": [source], "output": output}

    @property
    def jobs(self):
        return [self.job(index) for index in range(1, self.size + 1)]

    def lay_out(self, directory):
        for index, job in enumerate(self.jobs, 1):
            for name in job["inputs"]:
                (directory / name).write_text(f"{index}\n")

    def verify(self, directory):
        found = {path.name: path.read_text() for path in directory.glob("out-*")}
        wanted = {job["output"]: f"{index}\n" for index, job in enumerate(self.jobs, 1)}
        wrong = {name for name, _ in found.items() ^ wanted.items()}
        assert not wrong, f"{len(wrong)} outputs in {directory} are missing or wrong, such as {min(wrong)}"


WORKS = {
    "one": Work("one staged job", 1),
    "many": Work("200 staged jobs", 200),
    "packed": Work("2,000 packed jobs of 0.1 s", 2000, packed=True),
}
