"""JSDL documents for tests, built from their interesting parts."""

from functools import cache
from pathlib import Path

import pytest
from lxml import etree

from broker.formats.reading import FormatError, Options
from broker.formats.recognise import read_description
from broker.model.ids import JobId
from broker.model.placeholders import expand

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is kept outside the project")

MPI = "http://www.ogf.org/jsdl/2007/02/jsdl-spmd/MPI"
NAMESPACES = """xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl"
    xmlns:j="http://schemas.ggf.org/jsdl/2005/11/jsdl"
    xmlns:p="http://schemas.ggf.org/jsdl/2005/11/jsdl-posix"
    xmlns:h="http://schemas.ggf.org/jsdl/2006/07/jsdl-hpcpa"
    xmlns:m="http://schemas.ogf.org/jsdl/2007/02/jsdl-spmd"
    xmlns:s="http://schemas.ogf.org/jsdl/2009/03/sweep"
    xmlns:f="http://schemas.ogf.org/jsdl/2009/03/sweep/functions"
    xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
    xmlns:broker="urn:broker:jsdl:1" xmlns:v="urn:vendor"
""".replace("\n", "")


def document(body, sweeps=""):
    """The body starts on line 2."""
    return f"<JobDefinition {NAMESPACES}><JobDescription>\n{body}\n</JobDescription>{sweeps}</JobDefinition>"


def posix(rest="", executable="/bin/true", before=""):
    program = f"<p:Executable>{executable}</p:Executable>" if executable else ""
    return f"<Application>{before}<p:POSIXApplication>{program}{rest}</p:POSIXApplication></Application>"


def spmd(counts, variation=MPI):
    return (
        f"<Application><m:SPMDApplication><p:Executable>solve</p:Executable>{counts}"
        f"<m:SPMDVariation>{variation}</m:SPMDVariation></m:SPMDApplication></Application>"
    )


def staging(name, source=None, target=None, flag="overwrite", system=None, delete=None, more=""):
    parts = [
        f"<FileName>{name}</FileName>",
        system and f"<FilesystemName>{system}</FilesystemName>",
        flag and f"<CreationFlag>{flag}</CreationFlag>",
        delete and f"<DeleteOnTermination>{delete}</DeleteOnTermination>",
        source and f"<Source><URI>{source}</URI></Source>",
        target and f"<Target><URI>{target}</URI></Target>",
    ]
    return f"<DataStaging>{''.join(filter(None, parts))}{more}</DataStaging>"


def exact(name, value):
    return f"<{name}><Exact>{value}</Exact></{name}>"


def at_least(name, value):
    return f"<{name}><LowerBoundedRange>{value}</LowerBoundedRange></{name}>"


def at_most(name, value):
    return f"<{name}><UpperBoundedRange>{value}</UpperBoundedRange></{name}>"


def credential(user, password):
    return (
        '<Credential xmlns="http://schemas.ogf.org/hpcp/2007/11/ac"><UsernameToken xmlns="http://docs.'
        'oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd">'
        f"<Username>{user}</Username><Password>{password}</Password></UsernameToken></Credential>"
    )


def read(text, strict=False, path="job.xml"):
    return read_description(
        text.encode() if isinstance(text, str) else text, path, Options(strict=strict), None
    )


def job(body):
    (spec,) = read(document(body)).jobs
    return spec


def refusal(text, strict=False, path="job.xml"):
    with pytest.raises(FormatError) as caught:
        read(text, strict, path)
    return caught.value


def warnings_of(reading):
    return "\n".join(each.message for each in reading.warnings)


def expanded(reading):
    return [
        expand(spec, JobId(7, index))
        for spec in reading.jobs
        for index in (spec.array.indices if spec.array else [None])
    ]


@cache
def _schema():
    return etree.XMLSchema(etree.parse(CORPUS / "xsd" / "all.xsd"))


def schema_errors(data):
    root = etree.fromstring(data.strip())
    etree.strip_elements(root, "{*}MountSource")  # an erratum adds it to the schema
    definition = next(root.iter("{*}JobDefinition"), root)
    return [] if _schema().validate(definition) else [each.message for each in _schema().error_log]


EVERYTHING = document(
    f"""<JobIdentification><JobName>fold</JobName><Description>A test</Description>
<JobAnnotation>one</JobAnnotation><JobProject>proj42</JobProject></JobIdentification>
<Application><ApplicationName>gromacs</ApplicationName><ApplicationVersion>2024</ApplicationVersion>
<Description>Dynamics</Description><p:POSIXApplication>
<p:Executable>run.sh</p:Executable><p:Argument>-n</p:Argument>
<p:Argument filesystemName="DATA">ref.pdb</p:Argument>
<p:Input>in.txt</p:Input><p:Output>out.txt</p:Output><p:Error>err.txt</p:Error>
<p:WorkingDirectory>work</p:WorkingDirectory><p:Environment name="MODE">fast</p:Environment>
<p:WallTimeLimit>3600</p:WallTimeLimit><p:FileSizeLimit>1</p:FileSizeLimit>
<p:CoreDumpLimit>0</p:CoreDumpLimit>
<p:DataSegmentLimit>3</p:DataSegmentLimit><p:LockedMemoryLimit>4</p:LockedMemoryLimit>
<p:OpenDescriptorsLimit>5</p:OpenDescriptorsLimit><p:StackSizeLimit>6</p:StackSizeLimit>
<p:CPUTimeLimit>7000</p:CPUTimeLimit><p:ProcessCountLimit>8</p:ProcessCountLimit>
<p:VirtualMemoryLimit>9</p:VirtualMemoryLimit><p:UserName>me</p:UserName><p:GroupName>lab</p:GroupName>
</p:POSIXApplication></Application>
<Resources><CandidateHosts><HostName>alpha</HostName><HostName>beta/n1</HostName></CandidateHosts>
<FileSystem name="DATA"><FileSystemType>normal</FileSystemType><MountPoint>/data</MountPoint>
{at_least("DiskSpace", 2**20)}</FileSystem><ExclusiveExecution>true</ExclusiveExecution>
<OperatingSystem><OperatingSystemType><OperatingSystemName>LINUX</OperatingSystemName></OperatingSystemType>
<OperatingSystemVersion>6.1</OperatingSystemVersion></OperatingSystem>
<CPUArchitecture><CPUArchitectureName>x86_64</CPUArchitectureName></CPUArchitecture>
<IndividualCPUSpeed><Range><LowerBound>2E9</LowerBound>
<UpperBound>3E9</UpperBound></Range></IndividualCPUSpeed>
{exact("IndividualCPUCount", 4)}{at_least("IndividualNetworkBandwidth", "1E9")}
{at_least("IndividualPhysicalMemory", 2**30)}{at_least("IndividualVirtualMemory", 2**31)}
{at_least("IndividualDiskSpace", 2**21)}{at_most("TotalCPUTime", 6000)}
{at_least("TotalPhysicalMemory", 2**32)}
{at_least("TotalVirtualMemory", 2**33)}{at_least("TotalDiskSpace", 2**23)}{exact("TotalResourceCount", 2)}
<broker:GpusPerNode>2</broker:GpusPerNode></Resources>
{staging("run.sh", "scripts/run.sh")}
{staging("in.txt", "ftp://example.invalid/in.txt", more=credential("me", "s3cret"))}
{staging("out.txt", target="file:///results/out.txt", flag="append")}"""
)
