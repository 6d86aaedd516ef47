"""What the examples for boto3 share. Each has `ask(url, wrap)`, which runs a tool loop.

`wrap` is `tailrace.wrap_boto3`, or for comparison a function that does nothing.
"""

import boto3
from demo import leaky_model

import tailrace
from tailrace.testing import Provider

MODEL = "qwen.qwen3-32b-v1:0"
session = boto3.Session("an-id", "a-secret", region_name="us-east-1")


def compare(ask):
    with Provider(leaky_model) as provider:
        for label, wrap in [("without", lambda client: client), ("with", tailrace.wrap_boto3)]:
            print(f"{label} Tailrace: {ask(provider.url, wrap)}")
