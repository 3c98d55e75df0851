"""One training loop for every detector. It needs no Ray: any `torch.distributed` group will do, or none."""
