"""cluster.yaml and its roles, through Ray's own AWS provider, against moto on this machine.

moto checks which EC2 actions a role may call, and on S3 also the bucket. It cannot check EC2's resources or
any condition, and asks for neither `iam:PassRole` nor `ssm:GetParameters`: those are only looked up in the
policy here. Its instances run nothing, so SSH and the set-up commands are not tried.
"""

import json
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

import boto3
import pytest
import requests
import yaml
from botocore.exceptions import ClientError
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.aws.utils import client_cache, resource_cache
from ray.autoscaler._private.util import prepare_config

ROOT = Path(__file__).parents[2]
CLUSTER = yaml.safe_load((ROOT / "cluster.yaml").read_text())
REGION = CLUSTER["provider"]["region"]


@pytest.fixture
def config(bucket, tmp_path, monkeypatch):
    """After the documented steps, up to where `ray up` launches the head."""
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray writes an SSH key there
    for _ in range(2):
        subprocess.run([sys.executable, ROOT / "jobs" / "aws_roles.py", bucket.url], check=True)
    config = AWSNodeProvider.fillout_available_node_types_resources(prepare_config(CLUSTER))
    yield AWSNodeProvider.bootstrap_config(config)
    resource_cache.cache_clear()
    client_cache.cache_clear()


def launch(provider, config, kind):
    node_config = config["available_node_types"][kind]["node_config"]
    (node,) = provider.create_node(
        (config["head_node"] if kind == "head" else {}) | node_config, {"ray-user-node-type": kind}, 1
    )
    return node


def described(node):
    return boto3.resource("ec2", REGION).Instance(node)


def role_of(node):
    name = described(node).iam_instance_profile["Arn"].rpartition("/")[2]
    return boto3.resource("iam").InstanceProfile(name).roles[0]


def conditions_for(role, action, resource):
    """Of each statement that allows the action on the resource."""
    return [
        statement.get("Condition", {}).get("StringEquals", {})
        for policy in role.policies.all()
        for statement in policy.policy_document["Statement"]
        if action in statement["Action"] and any(fnmatchcase(resource, one) for one in statement["Resource"])
    ]


@contextmanager
def enforced(role):
    """Yield the role's credentials, with moto refusing every action that its policy does not name."""
    for policy in role.policies.all():
        statements = [
            one
            if one["Action"][0].startswith("s3:")
            else {"Effect": "Allow", "Action": one["Action"], "Resource": "*"}
            for one in policy.policy_document["Statement"]
        ]
        policy.put(PolicyDocument=json.dumps(policy.policy_document | {"Statement": statements}))
    sts = boto3.client("sts")
    keys = sts.assume_role(RoleArn=role.arn, RoleSessionName="node")["Credentials"]
    switch = f"{sts.meta.endpoint_url}/moto-api/reset-auth"  # takes the number of calls that go unchecked
    requests.post(switch, b"0", timeout=60).raise_for_status()
    try:
        yield {
            "aws_access_key_id": keys["AccessKeyId"],
            "aws_secret_access_key": keys["SecretAccessKey"],
            "aws_session_token": keys["SessionToken"],
        }
    finally:
        requests.post(switch, b"inf", timeout=60).raise_for_status()


@pytest.mark.long
def test_the_head_launches_tags_and_terminates_a_worker(config):
    name = config["cluster_name"]
    head = launch(AWSNodeProvider(config["provider"], name), config, "head")
    with enforced(role_of(head)) as keys:
        provider = AWSNodeProvider(config["provider"] | {"aws_credentials": keys}, name)
        worker = launch(provider, config, "gpu")
        assert provider.non_terminated_nodes({"ray-user-node-type": "gpu"}) == [worker]
        assert provider.internal_ip(worker)
        provider.set_node_tags(worker, {"ray-node-status": "up-to-date"})
        provider.terminate_nodes([worker])
        assert provider.non_terminated_nodes({}) == [head]
        with pytest.raises(ClientError, match="not authorized"):
            provider.ec2.create_key_pair(KeyName="more")


@pytest.mark.long
def test_the_heads_policy_covers_what_moto_does_not_check(config):
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    role, worker = role_of(launch(provider, config, "head")), launch(provider, config, "gpu")
    assert conditions_for(role, "iam:PassRole", role_of(worker).arn)
    assert not conditions_for(role, "iam:PassRole", role.arn)
    image = config["available_node_types"]["gpu"]["node_config"]["ImageId"].removeprefix("resolve:ssm:")
    assert conditions_for(role, "ssm:GetParameters", f"arn:aws:ssm:{REGION}::parameter{image}")

    instance, tags = f"arn:aws:ec2:{REGION}:123456789012:instance/{worker}", described(worker).tags
    for action, key in [("ec2:RunInstances", "RequestTag"), ("ec2:TerminateInstances", "ResourceTag")]:
        (condition,) = conditions_for(role, action, instance)
        assert condition in [{f"aws:{key}/{tag['Key']}": tag["Value"]} for tag in tags]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["head", "gpu"])
def test_a_node_may_use_the_bucket_and_no_other(config, bucket, kind):
    node = launch(AWSNodeProvider(config["provider"], config["cluster_name"]), config, kind)
    bucket.client.create_bucket(Bucket=f"other-{bucket.name}")
    with enforced(role_of(node)) as keys:
        s3, file = boto3.client("s3", **keys), {"Bucket": bucket.name, "Key": "runs/a"}
        s3.put_object(**file, Body=b"boxes")
        assert s3.get_object(**file)["Body"].read() == b"boxes"
        assert s3.list_objects_v2(Bucket=bucket.name)["KeyCount"] == 1
        s3.delete_object(**file)
        with pytest.raises(ClientError, match="AccessDenied"):
            s3.put_object(Bucket=f"other-{bucket.name}", Key="a", Body=b"")


def test_the_nodes_get_all_that_the_wheel_is_built_from():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    for name in ("pyproject.toml", "constraints.txt", project["project"]["readme"], *wheel["only-include"]):
        assert CLUSTER["file_mounts"][f"~/raydet/{name}"] == name
