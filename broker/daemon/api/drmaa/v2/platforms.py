"""The standard's operating systems and architectures, under the names that inventories use."""

from broker.drmaa.values import Cpu, Os

OS_NAMES = {each: each.name.lower() for each in Os if each is not Os.OTHER_OS} | {
    Os.BSD: "freebsd",
    Os.HPUX: "hp-ux",
    Os.MACOS: "darwin",
    Os.WINNT: "windows",
}
ARCH_NAMES = {each: each.name.lower() for each in Cpu if each is not Cpu.OTHER_CPU} | {
    Cpu.X64: "x86_64",
    Cpu.ARM64: "aarch64",
}


def os_named(name: str) -> Os:
    return next((each for each, its in OS_NAMES.items() if its == name), Os.OTHER_OS)


def arch_named(name: str) -> Cpu:
    return next((each for each, its in ARCH_NAMES.items() if its == name), Cpu.OTHER_CPU)
