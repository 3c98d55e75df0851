# A CPU head and up to four GPU workers on AWS: `ray up cluster.yaml`. docs/clusters.md has the steps.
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
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      IamInstanceProfile: {Name: ray-autoscaler-v1} # the role that Ray makes for the head, which may use S3

file_mounts:
  ~/raydet/pyproject.toml: pyproject.toml
  ~/raydet/constraints.txt: constraints.txt
  ~/raydet/README.md: README.md
  ~/raydet/raydet: raydet
  ~/.ray/auth_token: ~/.ray/auth_token # made by `ray get-auth-token --generate`

# Ray's own set-up would install a nightly build. constraints.txt pins Ray and everything else.
setup_commands:
  - sudo apt-get update && sudo apt-get install -y python3-venv
  - python3 -m venv ~/venv
  - ~/venv/bin/pip install --constraint ~/raydet/constraints.txt ~/raydet boto3
  - ~/venv/bin/pip install --constraint ~/raydet/constraints.txt --force-reinstall --no-deps opencv-python-headless
  - grep -q RAY_AUTH_MODE ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH RAY_AUTH_MODE=token' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379
