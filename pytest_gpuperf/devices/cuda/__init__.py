"""What runs inside the GPU worker process."""
