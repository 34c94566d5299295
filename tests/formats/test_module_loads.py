import pytest

from broker.formats.module_loads import module_loads
from tests.formats.test_options import applied
from tests.formats.text_formats import damaged, only_job, read

SCRIPTS = {
    "module load a b/1.0  # c": "a b/1.0",
    "module purge; module -q add 'a'\nml b\nml av c": "a b",
    "module load a \\\n  b\r": "a b",
    "cd x || exit 1\nX=$(date)\nmodule load a": "a",
    "module load a || true\nmodule load b": "a? b",
    "module load a ||\n  module load b": "",
    "test -e x &&\n  module load a": "",
    "module load a 2>/dev/null": "",
    "module load a\nif [ $? != 0 ]; then echo; fi": "",
    "module load --if-exists a": "",
    "module load a/$V b": "a/? b",
    "module load $A\nmodule load b": "",
    "module load ./own.lua\nmodule load b": "",
    "module load hdf5@1.12 +mpi api=v2": "hdf5@1.12",
    "module swap a b\nmodule load c": "a? b? c",
    "if x; then\n  module load a\nelse\n  module load b\nfi\nmodule load c": "a? b? c",
    "if x; then\n  echo $(date) fi\n  module load a\nfi": "",
    "for x in 1; do\n  echo $(date) done\n  module load a\ndone\nmodule load b": "a? b",
    "case x in\n  y) echo\n  module load a;;\nesac\nmodule load b": "a? b",
    "f() {\n  module load a\n}\nfunction g {\n  module load b\n}\nmodule load c": "a? b? c",
    "(\n  module load a\n)": "",
    "if ( -e x ) then\n  module load a\nendif\nmodule load b": "a? b",
    "cat <<'EOF' >next.sh\nmodule load a\nEOF\nmodule load b": "b",
    'echo "\nmodule load a\n"\n# module load b': "",
    "ssh host module load a": "",
    "module load a\nmodule use ~/own\nmodule load b": "a",
    "ml use /own\nml b": "",
    "export MODULEPATH=/own\nmodule load a": "",
    "source setup.sh\nmodule load a": "",
    "module restore mine\nmodule load a": "",
    "module() { true; }\nmodule load a": "",
    "if x; then run; exit; fi\nmodule load a": "",
}


@pytest.mark.parametrize(("script", "names"), SCRIPTS.items())
def test_only_a_load_that_is_sure_to_run_is_needed(script, names):
    assert [load.name for load in module_loads(script)] == names.split()


def test_a_damaged_script_gives_only_names_that_it_holds():
    for text in damaged("\n".join(list(SCRIPTS)[:11]), seed=1, count=300):
        bare = text.translate(dict.fromkeys(map(ord, "\"'\\")))
        assert all(load.name.rstrip("?") in bare for load in module_loads(text))


def test_a_batch_script_needs_its_modules():
    reading = read("#!/bin/bash\r\n#SBATCH -t 5\r\n\r\nmodule load tool\r\n")
    assert reading.jobs[0].needs.modules == ("tool",)
    assert (reading.elements[-1].line, reading.elements[-1].name) == (4, "module tool")


def test_a_job_that_brings_its_own_modules_or_is_no_shell_script_needs_none():
    job = only_job("#!/bin/bash\n#SBATCH -t 5\nmodule load tool\n")
    assert applied("--env A=1", job).needs.modules == ("tool",)
    assert applied("--env MODULEPATH=/own", job).needs.modules == ()
    assert applied("--container own.sif", job).needs.modules == ()
    assert only_job("#!/usr/bin/env python3\n#SBATCH -t 5\nml = 1\nml and x\n").needs.modules == ()
