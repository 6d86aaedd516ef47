"""The provider's name on spans."""

import pytest

from tailrace.adapters.providers.known_as import known_as


@pytest.mark.parametrize(
    "host",
    [
        "bedrock-runtime.us-east-1.amazonaws.com",
        "bedrock-runtime-fips.us-gov-west-1.amazonaws.com",
        "bedrock-runtime.cn-north-1.amazonaws.com.cn",
        "bedrock-mantle.us-east-1.api.aws",
        "vpce-0a1b.bedrock-runtime.eu-west-1.vpce.amazonaws.com",
    ],
)
def test_each_of_bedrocks_hosts_is_bedrock_in_any_protocol(host):
    assert known_as("anthropic", host) == ("chat", "aws.bedrock")
