"""A float32 trainer for the CIFAR networks on processors without bfloat16. Not in the package."""
