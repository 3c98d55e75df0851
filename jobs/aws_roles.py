"""Makes the two IAM roles that cluster.yaml names. Run it once, before `ray up`, and again to change buckets.

python jobs/aws_roles.py BUCKET [BUCKET ...]

Ray's own role may use every bucket and instance of the account, but cannot give a worker a role.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import boto3
import typer
import yaml

CLUSTER = Path(__file__).parents[1] / "cluster.yaml"
CLUSTER_TAG = "ray-cluster-name"  # Ray puts it on each instance
LAUNCH_PARTS = ("image", "key-pair", "network-interface", "security-group", "snapshot", "subnet", "volume")

Statement = dict[str, Any]


def allow(actions: list[str], resources: list[str], equals: dict[str, str] | None = None) -> Statement:
    statement: Statement = {"Effect": "Allow", "Action": actions, "Resource": resources}
    return statement | {"Condition": {"StringEquals": equals}} if equals else statement


def storage(buckets: list[str]) -> list[Statement]:
    """What every node may do: read and write these buckets."""
    on_files = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
    return [
        allow(["s3:ListBucket"], [f"arn:aws:s3:::{bucket}" for bucket in buckets]),
        allow(on_files, [f"arn:aws:s3:::{bucket}/*" for bucket in buckets]),
    ]


def autoscaling(cluster: str, region: str, worker_role: str) -> list[Statement]:
    """What the head may do besides: launch, tag and terminate this cluster's instances."""
    instances = [f"arn:aws:ec2:{region}:*:instance/*"]
    return [
        allow(["ec2:DescribeInstances"], ["*"]),
        allow(["ec2:RunInstances"], [f"arn:aws:ec2:{region}:*:{part}/*" for part in LAUNCH_PARTS]),
        allow(["ec2:RunInstances"], instances, {f"aws:RequestTag/{CLUSTER_TAG}": cluster}),
        allow(["ec2:CreateTags"], instances, {"ec2:CreateAction": "RunInstances"}),
        allow(
            ["ec2:CreateTags", "ec2:TerminateInstances"],
            instances,
            {f"aws:ResourceTag/{CLUSTER_TAG}": cluster},
        ),
        allow(["iam:PassRole"], [worker_role], {"iam:PassedToService": "ec2.amazonaws.com"}),
        # EC2 looks up an image that is given as `resolve:ssm:` with the caller's rights.
        allow(["ssm:GetParameters"], [f"arn:aws:ssm:{region}:*:parameter/aws/service/*"]),
    ]


def put_role(iam: Any, name: str, statements: list[Statement]) -> str:
    """Make or update a role, and an instance profile of the same name. Returns the role's ARN."""
    trust = {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}
    with suppress(iam.exceptions.EntityAlreadyExistsException):
        iam.create_role(RoleName=name, AssumeRolePolicyDocument=policy([trust]))
    with suppress(iam.exceptions.EntityAlreadyExistsException):
        iam.create_instance_profile(InstanceProfileName=name)
    if not iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"]["Roles"]:
        iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=name)
    iam.put_role_policy(RoleName=name, PolicyName="raydet", PolicyDocument=policy(statements))
    return iam.get_role(RoleName=name)["Role"]["Arn"]


def policy(statements: list[Statement]) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


def main(
    buckets: Annotated[list[str], typer.Argument(help="Those that hold the data and the runs.")],
) -> None:
    config = yaml.safe_load(CLUSTER.read_text())
    region, kinds = config["provider"]["region"], config["available_node_types"]
    head, worker = (kinds[kind]["node_config"]["IamInstanceProfile"]["Name"] for kind in ("head", "gpu"))
    buckets = [bucket.removeprefix("s3://").partition("/")[0] for bucket in buckets]
    iam = boto3.client("iam", region)
    worker_role = put_role(iam, worker, storage(buckets))
    put_role(iam, head, storage(buckets) + autoscaling(config["cluster_name"], region, worker_role))
    print(f"{head} and {worker} may use {', '.join(buckets)}. AWS takes some seconds to apply that.")


if __name__ == "__main__":
    typer.run(main)
