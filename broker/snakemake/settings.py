"""The plug-in's options, and what it tells Snakemake about itself."""

from dataclasses import dataclass, field
from typing import Optional

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=True,
    can_transfer_local_files=True,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
    pass_envvar_declarations_to_cmd=False,
)

# Without `parse_func`, Snakemake turns the whole list into one string.
_WORDS = {"nargs": "+", "parse_func": list, "unparse_func": list}


@dataclass
class ExecutorSettings(ExecutorSettingsBase):  # type: ignore[misc]
    # Snakemake builds its options from these annotations, and does not understand `X | None`.
    sources: Optional[list[str]] = field(  # noqa: UP045
        default=None,
        metadata={"help": "Further files or directories that every job gets.", **_WORDS},
    )
    packages: Optional[list[str]] = field(  # noqa: UP045
        default=None,
        metadata={"help": "Further Python packages that every job gets.", **_WORDS},
    )
