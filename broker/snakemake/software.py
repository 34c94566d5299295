"""Describes one conda environment that has both Snakemake and the software of a job's rules."""

import hashlib
import os
import re
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec
import yaml
from packaging.utils import canonicalize_name
from snakemake_interface_executor_plugins.settings import DeploymentMethod

from broker.environments.sources import CondaFile
from broker.model.environments import Environment
from broker.model.errors import InvalidError
from broker.snakemake.files import OWN_DIRECTORY, members

_SNAKEMAKE = re.compile(r"snakemake(-(interface|storage-plugin)-.*)?")
_RELATIVE_REQUIREMENT = re.compile(
    r"^((?:-[rce]|--requirement|--constraint|--editable)[ =]*|(?=\.))(?!.*://)"
)


def packages_of(workflow: Any, extra: Iterable[str]) -> list[str]:
    """Pin Snakemake, and the packages that the Snakefile imports, to the versions that are installed here."""
    values = workflow.globals.values()
    modules = {
        each.__name__ if isinstance(each, ModuleType) else getattr(each, "__module__", None)
        for each in values
    }
    owners = metadata.packages_distributions()
    names = {name for module in modules for name in owners.get(str(module).partition(".")[0], ())}
    names |= {name for each in owners.values() for name in each if _SNAKEMAKE.fullmatch(_name(name))}
    given = set(map(_name, extra))
    pins = {f"{_name(name)}=={metadata.version(name)}" for name in names if _name(name) not in given}
    return [*sorted(pins), *extra]


def environment_of(job: Any, workflow: Any, packages: list[str]) -> Environment:
    methods = workflow.deployment_settings.deployment_method
    if DeploymentMethod.APPTAINER in methods and any(each.container_img_url for each in members(job)):
        raise InvalidError(
            "its `container` cannot be brought to a site; use `conda` with `--sdm conda` alone, "
            "or set `localrule: True`"
        )
    specs = [each.conda_env_spec for each in members(job) if DeploymentMethod.CONDA in methods]
    files = [_read(spec, workflow) for spec in specs if spec]
    conda = sorted({spec for file in files for spec in file.specs})
    pip = list(dict.fromkeys(line for file in files for line in file.pip))
    named = set(map(_name, (*conda, *pip)))
    # The newest Python often lacks wheels for Snakemake's dependencies.
    python = "python>=3.11" if "python" in named else f"python>=3.11,<3.{max(sys.version_info.minor, 13) + 1}"
    pip += [each for each in packages if _name(each) not in named or _SNAKEMAKE.fullmatch(_name(each))]
    channels = [channel for file in files for channel in file.channels]
    merged = {
        "channels": list(dict.fromkeys([*channels, "conda-forge"])),
        "dependencies": [*conda, python, {"pip": pip}],
        "variables": {name: value for file in files for name, value in file.variables.items()},
    }
    text = yaml.safe_dump(merged)
    path = Path(OWN_DIRECTORY, f"environment-{hashlib.sha256(text.encode()).hexdigest()[:12]}.yaml")
    path.write_text(text)
    return Environment("conda", str(path))


def _read(spec: Any, workflow: Any) -> CondaFile:
    if not spec.is_file:
        raise InvalidError("its `conda` names an environment that exists only here; name a YAML file instead")
    path = spec.file if isinstance(spec.file, str) else spec.file.get_path_or_uri(secret_free=True)
    stem = Path(path).with_suffix("")
    for companion in (*stem.parent.glob(f"{stem.name}.*.pin.txt"), Path(f"{stem}.post-deploy.sh")):
        if companion.exists():
            raise InvalidError(
                f"{companion} cannot be applied at a site; remove it, and say what the rule needs in {path}"
            )
    try:
        file = msgspec.convert(yaml.safe_load(spec.get_conda_env(workflow).content), CondaFile)
    except (OSError, yaml.YAMLError, msgspec.ValidationError) as error:
        raise InvalidError(f"{path} cannot be read as a conda environment ({error}); correct it") from None
    pip = [_anchored(line, os.path.dirname(os.path.abspath(path))) for line in file.pip]
    return CondaFile([*file.specs, {"pip": pip}], file.channels, file.variables)


def _anchored(requirement: str, directory: str) -> str:
    """The merged file lies in another directory than the rule's own."""
    if not (option := _RELATIVE_REQUIREMENT.match(requirement)):
        return requirement
    return option[0] + os.path.join(directory, requirement[option.end() :])


def _name(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement.rpartition("::")[2])[0])
