"""AWS's settings, from its variables and shared files.

They are read here because botocore takes a third of a second to import, and an API key needs none.
"""

import configparser
import os
import re
from contextlib import suppress

from tailrace.adapters.file_state import FileState, file_state
from tailrace.adapters.providers.environment import variable
from tailrace.pipeline.errors import InvalidRequest

Section = dict[str, str]
API_KEY = "AWS_BEARER_TOKEN_BEDROCK"
# The start of a region's name, and its partition's domain and dual-stack domain.
_PARTITIONS = (
    ("cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn"),
    ("eusc-", "amazonaws.eu", "api.amazonwebservices.eu"),
    ("us-iso-", "c2s.ic.gov", "api.aws.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov", "api.aws.scloud"),
    ("us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov"),
    ("eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"),
    ("", "amazonaws.com", "api.aws"),
)
_DOMAINS = "|".join(re.escape(domain) for _, *domains in _PARTITIONS for domain in domains)
#: Bedrock's own hosts, with those of private endpoints in a VPC.
BEDROCK_HOST = (
    r"(?:vpce-[a-z0-9-]+\.)?bedrock-(?P<kind>runtime|mantle)(?:-fips)?"
    rf"\.(?P<region>[a-z]+(?:-[a-z]+)+-\d+)\.(?:vpce\.)?(?:{_DOMAINS})(?::443)?"
)


def _path(name: str, usual: str) -> str:
    return os.path.expanduser(os.path.expandvars(variable(name) or usual))


def _shared_files() -> tuple[str, str]:
    return (
        _path("AWS_CONFIG_FILE", "~/.aws/config"),
        _path("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
    )


def _sections(path: str) -> dict[str, Section]:
    """Read a file as far as it can be read. botocore reports its faults, if it needs the file."""
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error, UnicodeError):
        parser.read(path, "utf-8-sig")
    names = parser.sections()
    return {" ".join(re.sub("[\"']", "", name).split()): dict(parser[name]) for name in names}


class Config:
    """The shared files as they are now. `name` is the profile in use."""

    def __init__(self, profile: str | None = None) -> None:
        self.name = profile or variable("AWS_DEFAULT_PROFILE", "AWS_PROFILE") or "default"
        self._sections, keys = map(_sections, _shared_files())
        self.profiles = {
            name.removeprefix("profile "): section
            for name, section in self._sections.items()
            if name == "default" or name.startswith("profile ")
        }
        for name, section in keys.items():
            self.profiles[name] = self.profiles.get(name, {}) | section
        self.profile = self.profiles.get(self.name, {})

    def region(self) -> str:
        return variable("AWS_REGION", "AWS_DEFAULT_REGION") or self.profile.get("region", "")

    def configured_url(self) -> str:
        """Return the URL that the settings put in place of Bedrock's, if any."""
        if self._is_on("ignore_configured_endpoint_urls"):
            return ""
        services = self._sections.get(f"services {self.profile.get('services')}", {})
        own = re.search(r"^endpoint_url\s*=\s*(\S+)", services.get("bedrock_runtime", ""), re.M)
        in_files = own[1] if own else self.profile.get("endpoint_url", "")
        return variable("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL") or in_files

    def bedrock_host(self, region: str) -> str:
        if not re.fullmatch(r"[a-z][a-z0-9-]*", region):  # It becomes part of the host.
            raise InvalidRequest(f"{region!r} is not a region, such as us-east-1")
        _, usual, dual_stack = next(row for row in _PARTITIONS if region.startswith(row[0]))
        fips = "-fips" if self._is_on("use_fips_endpoint") else ""
        domain = dual_stack if self._is_on("use_dualstack_endpoint") else usual
        return f"bedrock-runtime{fips}.{region}.{domain}"

    def ca_bundle(self) -> str:
        """Return the file of certificates that the settings put in place of the usual ones."""
        return os.path.expanduser(variable("AWS_CA_BUNDLE") or self.profile.get("ca_bundle", ""))

    def role_chain(self) -> list[str]:
        """Name this profile, and those from which it assumes a role. The last has the login."""
        names = [self.name]
        while True:
            source = self.profiles.get(names[-1], {}).get("source_profile", self.name)
            if source in names:
                return names
            names.append(source)

    def profile_with_key(self, key_id: str) -> str | None:
        return self.profile_with("aws_access_key_id", key_id)

    def profile_with(self, setting: str, value: str) -> str | None:
        """Name the profile that has a setting. The one in use comes first."""
        holders = [n for n, p in self.profiles.items() if p.get(setting) == value]
        return self.name if self.name in holders else next(iter(holders), None)

    def _is_on(self, setting: str) -> bool:
        value = variable(f"AWS_{setting.upper()}") or self.profile.get(setting, "")
        return value.lower() == "true"


def file_states() -> frozenset[tuple[str, FileState]]:
    """Return the path and the state of each file that a login may rewrite."""
    paths = list(_shared_files())
    logins = _path("AWS_LOGIN_CACHE_DIRECTORY", "~/.aws/login/cache")
    for folder in (os.path.expanduser("~/.aws/sso/cache"), logins):
        with suppress(OSError):
            paths += [os.path.join(folder, name) for name in os.listdir(folder)]
    return frozenset((path, state) for path in paths if (state := file_state(path)))
