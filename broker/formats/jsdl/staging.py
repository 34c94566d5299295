"""Read DataStaging, which names the files that go to the site before a job and come back after it."""

import posixpath
import re
from urllib.parse import quote

from broker.formats.jsdl.document import NC_NAME
from broker.formats.jsdl.filesystems import FileSystems
from broker.formats.xml_files import at_gateway
from broker.formats.xml_report import Node, Report
from broker.model.spec import IfExists, Input

CREATION_FLAGS = {
    "overwrite": IfExists.OVERWRITE,
    "dontOverwrite": IfExists.KEEP_OLD,
    "append": IfExists.APPEND,
}
_PLAIN = r"(?:[^][%#]|%[0-9A-Fa-f]{2})*+"
_SERVER = r"(?:[^/]*?//(?:[^/@]*+@)?(?:\[[0-9A-Fa-f:.]++\]|[^][/:?#@]*+)(?::\d*+)?(?![^/?#])|(?![^/]*+//))"
_URI = re.compile(rf"{_SERVER}{_PLAIN}(?:#{_PLAIN})?")


def stage(report: Report, node: Node, systems: FileSystems) -> None:
    files = systems.files
    name = staged_name(report, node, systems)
    flag = node.one("CreationFlag")
    if_exists = CREATION_FLAGS[report.choice(flag, tuple(CREATION_FLAGS))] if flag else IfExists.KEEP_BOTH
    source, target, inline = node.one("Source"), node.one("Target"), node.one("InlineData")
    if inline:
        files.stage_in(node, Input(name=name, text=inline.text))
        report.ignore(node.part("Source"), "the file is made of InlineData")
    elif source:
        files.stage_in(node, Input(_location(report, source, node) or name, name))
    if flag and (source or inline) and not files.is_private and if_exists is not IfExists.OVERWRITE:
        report.refuse(flag, "an input always replaces the file in WorkingDirectory; write overwrite")
    if target:
        files.stage_out(name, _location(report, target, node), if_exists)
    if not _deletes(report, node, files.is_private) and not (source or target or inline):
        files.keep(name)
    _vendor_switches(report, node)
    if (credential := node.one("Credential")) and not (source or target):
        report.ignore(credential, "nothing is transferred")


def staged_name(report: Report, node: Node, systems: FileSystems) -> str:
    file_name, system = node.one("FileName"), node.one("FilesystemName")
    if system and not NC_NAME.fullmatch(system.word):
        report.tolerate(system, "FilesystemName is not an XML name", "name a FileSystem or remove it")
    if file_name is None:
        uri = (node.one("Source") or node.part("Target")).part("URI").word
        path = uri.partition("?")[0].partition("://")[2].partition("/")[2] if "://" in uri else uri
        file_name = Node("FileName", node.line, posixpath.basename(path.rstrip("/")))
    if not file_name.word:
        report.refuse(file_name, f"{node.name} names no file; give it a FileName")
    return systems.files.name(
        file_name, systems.path(file_name, file_name.word, system.word if system else None)
    )


def _location(report: Report, end: Node, staging: Node) -> str | None:
    uri = report.filled(end, "URI")
    if uri is None:
        report.warn(end, f"{end.name} has no URI, so it is the file of the same name in the submit directory")
        return None
    location = at_gateway(report, uri, uri.word)
    if not _URI.fullmatch(uri.word):
        report.tolerate(uri, "this is not a well-formed URI", "check its port, and escape % [ ] with %")
    report.use(uri, "a URL" if "://" in location else "a path at the gateway")
    credential = staging.one("Credential")
    return _with_credential(report, location, credential) if credential else location


def _with_credential(report: Report, location: str, credential: Node) -> str:
    token = credential.part("UsernameToken")
    user, password = token.part("Username").word, token.part("Password")
    scheme, separator, rest = location.partition("://")
    if not (user or password.text) or not separator:
        report.ignore(credential, "it is empty" if separator else "the URI names no server")
        return location
    if password.attributes.get("Type", "").endswith("Digest"):
        report.refuse(password, "a digest of a password cannot log in to a server; give the password itself")
    authority, slash, path = rest.partition("/")
    named, _, host = authority.rpartition("@")
    login = quote(user, safe="") or named.partition(":")[0]
    secret = f":{quote(password.text, safe='')}" if password.text else ""
    report.use(credential, "logs in to the server")
    return f"{scheme}://{login}{secret}@{host}{slash}{path}"


def _deletes(report: Report, node: Node, is_private: bool) -> bool:
    flag = node.one("DeleteOnTermination")
    if flag is None:
        return False
    deletes = report.boolean(flag)
    if deletes and not is_private:
        report.ignore(flag, "nothing is deleted in a WorkingDirectory that is not the job's own", warn=True)
    elif is_private and not deletes:
        report.ignore(flag, "the job's own directory is removed once its outputs are home", warn=True)
    return deletes


def _vendor_switches(report: Report, node: Node) -> None:
    if (archive := node.one("HandleAsArchive")) and report.boolean(archive):
        report.refuse(archive, "HandleAsArchive is a Genesis II extension; pack and unpack in the job itself")
    if always := node.one("AlwaysStageOut"):
        report.ignore(always, "outputs always come home, after a failure too")
