"""Turn the file `in` into capitals, with the native specification given, and print the exit code."""

import sys

import drmaa

with drmaa.Session() as session, session.createJobTemplate() as template:
    template.remoteCommand = "sh"
    template.args = ["-c", "tr a-z A-Z <in >out; echo job $JOB_ID"]
    template.outputPath = ":log"
    template.nativeSpecification = sys.argv[1]
    print(session.wait(session.runJob(template)).exitStatus)
