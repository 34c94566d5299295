"""These tables list the elements of JSDL and its extensions, with their places, order and multiplicity."""

CORE = "http://schemas.ggf.org/jsdl/2005/11/jsdl"
POSIX = "http://schemas.ggf.org/jsdl/2005/11/jsdl-posix"
HPC = "http://schemas.ggf.org/jsdl/2006/07/jsdl-hpcpa"
SPMD = "http://schemas.ogf.org/jsdl/2007/02/jsdl-spmd"
SWEEP = "http://schemas.ogf.org/jsdl/2009/03/sweep"
FUNCTIONS = "http://schemas.ogf.org/jsdl/2009/03/sweep/functions"
FILE_SWEEP = "http://schemas.ogf.org/jsdl/2009/03/file-sweep"
CREDENTIAL = "http://schemas.ogf.org/hpcp/2007/11/ac"
SECURITY = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd"
BROKER = "urn:broker:jsdl:1"
XSI = "http://www.w3.org/2001/XMLSchema-instance"

# Real files mix these namespaces up, and use drafts of them.
STANDARD_FAMILIES = (
    "http://schemas.ggf.org/jsdl/",
    "http://schemas.ogf.org/jsdl/",
    "http://schemas.ogf.org/hpcp/",
    SECURITY,
)

VARIATIONS = "http://www.ogf.org/jsdl/2007/02/jsdl-spmd/"
APPLICATIONS = ("POSIXApplication", "HPCProfileApplication", "SPMDApplication")

_RANGES = """IndividualCPUSpeed IndividualCPUTime IndividualCPUCount IndividualNetworkBandwidth
    IndividualPhysicalMemory IndividualVirtualMemory IndividualDiskSpace TotalCPUTime TotalCPUCount
    TotalPhysicalMemory TotalVirtualMemory TotalDiskSpace TotalResourceCount"""
_PROCESS = "Executable? Argument* Input? Output? Error? WorkingDirectory? Environment*"
RANGES = (*_RANGES.split(), "DiskSpace", "WallclockTime")

# Children are in the standard's order. ? is optional, * any number, + one or more, ... any extension.
_CONTENT = {
    "JobDefinition": "JobDescription ... Sweep*",
    "JobDescription": "JobIdentification? Application? Resources? DataStaging* ...",
    "JobIdentification": "JobName? Description? JobAnnotation* JobProject* ...",
    "Application": f"ApplicationName? ApplicationVersion? Description? ... {'? '.join(APPLICATIONS)}?",
    "POSIXApplication": f"""{_PROCESS} WallTimeLimit? FileSizeLimit? CoreDumpLimit? DataSegmentLimit?
        LockedMemoryLimit? MemoryLimit? OpenDescriptorsLimit? PipeSizeLimit? StackSizeLimit? CPUTimeLimit?
        ProcessCountLimit? VirtualMemoryLimit? ThreadCountLimit? UserName? GroupName?""",
    "HPCProfileApplication": f"{_PROCESS} UserName?",
    "SPMDApplication": f"""{_PROCESS} UserName?
        NumberOfProcesses? ProcessesPerHost? ThreadsPerProcess? SPMDVariation ...""",
    "Resources": f"""CandidateHosts? FileSystem* ExclusiveExecution? OperatingSystem? CPUArchitecture?
        {"? ".join(_RANGES.split())}? ...""",
    "CandidateHosts": "HostName+",
    "FileSystem": "FileSystemType? Description? MountPoint? MountSource? DiskSpace? ...",
    "OperatingSystem": "OperatingSystemType? OperatingSystemVersion? Description? ...",
    "OperatingSystemType": "OperatingSystemName ...",
    "CPUArchitecture": "CPUArchitectureName ...",
    **dict.fromkeys(RANGES, "UpperBoundedRange? LowerBoundedRange? Exact* Range*"),
    "Range": "LowerBound UpperBound",
    "DataStaging": """FileName FilesystemName? CreationFlag DeleteOnTermination? Source? Target?
        ... Credential?""",
    "Source": "URI? ...",
    "Target": "URI? ...",
    "Credential": "... UsernameToken?",
    "UsernameToken": "... Username? Password?",
    "Sweep": "Assignment+ Sweep*",
    "Assignment": "... DocumentNode* FileSweep* Values? LoopInteger? LoopDouble?",
    "DocumentNode": "NamespaceBinding* Match",
    "FileSweep": "TemplateFile+ FileToken+",
    "TemplateFile": "FileName FilesystemName?",
    "Values": "Value+",
    "LoopInteger": "Exception*",
    "LoopDouble": "Exception*",
}

# An unlisted element is in its parent's namespace, or in the POSIX one under SPMDApplication.
NAMESPACES = {
    "JobDefinition": CORE,
    "POSIXApplication": POSIX,
    "HPCProfileApplication": HPC,
    **dict.fromkeys(
        ("SPMDApplication", "NumberOfProcesses", "ProcessesPerHost", "ThreadsPerProcess", "SPMDVariation"),
        SPMD,
    ),
    "Sweep": SWEEP,
    "FileSweep": FILE_SWEEP,
    **dict.fromkeys(("FileName", "FilesystemName"), CORE),
    **dict.fromkeys(("Values", "LoopInteger", "LoopDouble"), FUNCTIONS),
    "Credential": CREDENTIAL,
    "UsernameToken": SECURITY,
}

ATTRIBUTES: dict[str, tuple[str, ...]] = {
    "JobDefinition": ("id",),
    **dict.fromkeys((*APPLICATIONS, "FileSystem", "DataStaging"), ("name",)),
    **dict.fromkeys(
        ("Executable", "Argument", "Input", "Output", "Error", "WorkingDirectory"), ("filesystemName",)
    ),
    "Environment": ("name", "filesystemName"),
    **dict.fromkeys(
        ("UpperBoundedRange", "LowerBoundedRange", "LowerBound", "UpperBound"), ("exclusiveBound",)
    ),
    "Exact": ("epsilon",),
    "NumberOfProcesses": ("actualtotalcpucount", "nil"),
    "ThreadsPerProcess": ("actualindividualcpucount", "nil"),
    "NamespaceBinding": ("ns", "prefix"),
    **dict.fromkeys(("LoopInteger", "LoopDouble"), ("start", "end", "step")),
    "FileToken": ("value", "assignDefault"),
    "Password": ("Type",),
}

# These (element, parent) pairs are other systems' extensions whose meaning is known.
VENDOR_ELEMENTS = {
    ("WallclockTime", "Resources"),  # Genesis II adds this and the next two.
    ("HandleAsArchive", "DataStaging"),
    ("AlwaysStageOut", "DataStaging"),
    ("InlineData", "DataStaging"),  # UNICORE adds this.
}


class Content:
    """This describes the children that one element may have."""

    def __init__(self, model: str) -> None:
        marks = {word.rstrip("?*+"): word[-1] for word in model.split()}
        self.is_open = "..." in marks
        self.last_rank = list(marks).index("...") if self.is_open else len(marks)
        self.ranks = {name: min(at, self.last_rank) for at, name in enumerate(marks) if name != "..."}
        self.by_lower_case = {name.lower(): name for name in self.ranks}
        self.required = [name for name in self.ranks if marks[name] not in "?*"]
        self.repeatable = {name for name in self.ranks if marks[name] in "*+"}


CONTENT = {name: Content(model) for name, model in _CONTENT.items()}
