# A CPU head and up to four GPU workers on AWS: `python jobs/aws_roles.py BUCKET` once, then `ray up cluster.yaml`.
# docs/clusters.md has the steps.
cluster_name: raydet
max_workers: 4
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # keeps members off the head
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
      IamInstanceProfile: {Name: raydet-head} # may use your buckets, and launch this cluster's workers
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      IamInstanceProfile: {Name: raydet-worker} # may use your buckets

# What the wheel is built from. `ray up` also brings your auth token, and makes one if you have none.
file_mounts:
  ~/raydet/pyproject.toml: pyproject.toml
  ~/raydet/constraints.txt: constraints.txt
  ~/raydet/README.md: README.md
  ~/raydet/raydet: raydet
  ~/raydet/docs: docs

# Ray's own set-up would install a nightly build. constraints.txt pins Ray and everything else.
setup_commands:
  - sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=600 install -y python3-venv
  - python3 -m venv ~/venv
  - ~/venv/bin/pip install --constraint ~/raydet/constraints.txt ~/raydet boto3
  - ~/venv/bin/pip install --constraint ~/raydet/constraints.txt --force-reinstall --no-deps opencv-python-headless
  - grep -q RAY_AUTH_MODE ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH RAY_AUTH_MODE=token' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_AUTH_MODE=token ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379
